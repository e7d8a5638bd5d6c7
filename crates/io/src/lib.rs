//! The event loop. Internal to Highwater: no stable interface.
