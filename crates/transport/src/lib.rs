//! TLS and HTTP/2. Internal to Highwater: no stable interface.
