"""A Django site. Under WSGI, Django reads a body without a Content-Length as empty."""

import hashlib
import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=[os.environ.get("ALLOWED_HOST", "*")],
    SECRET_KEY="test",
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
)


def describe(request):
    return HttpResponse(f"{len(request.body)} {hashlib.sha256(request.body).hexdigest()[:8]}")


urlpatterns = [path("", describe), path("large", lambda _: HttpResponse(b"x" * 20_000_000))]
application = get_wsgi_application()
