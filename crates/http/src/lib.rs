//! HTTP as pure functions. Internal to Highwater: no stable interface.
