"""A Django site that takes uploads, and has the server send its protected downloads."""

from urllib.parse import quote

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, HttpResponseForbidden
from django.urls import path

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["example.com"],
    SECRET_KEY="test",
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
)


def download(request, name):
    if request.COOKIES.get("user") != "ann":
        return HttpResponseForbidden()
    response = HttpResponse(content_type="application/pdf")
    response["Content-Disposition"] = "attachment"
    response["X-Accel-Redirect"] = "/protected/" + quote(name)
    return response


def describe(request):
    return HttpResponse(f"{request.build_absolute_uri()} {len(request.body)}")


urlpatterns = [path("", describe), path("upload/", describe), path("download/<name>", download)]
application = get_wsgi_application()
