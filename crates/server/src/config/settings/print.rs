//! `--print-config`: the dispatch settings in force, spelt as their flags.

use super::parsers::{ADMISSION, DRIVERS, EAGERNESS, SEND_METHODS, SWITCH};
use crate::config::{Dispatch, name_of};

/// One `flag=value` on each line. A limit that is left to the system is `unset`.
pub fn describe(dispatch: &Dispatch, caches: bool) -> String {
    let switch = |on| SWITCH.word_for(on);
    let per_client = dispatch.max_connections_per_client;
    let send_buffer = dispatch.send_buffer.map(|bytes| format!("{bytes}B"));
    let target_delay = dispatch.admission.map(humantime::format_duration);
    let settings = [
        ("model", dispatch.model.to_string()),
        ("workers", dispatch.workers.to_string()),
        ("driver", DRIVERS.word_for(dispatch.driver)),
        ("sqpoll", switch(dispatch.sqpoll)),
        ("signal-batch", dispatch.signal_batch.to_string()),
        ("accept-count", dispatch.accept_limit.to_string()),
        ("accept-on-close", switch(dispatch.accept_on_close)),
        ("eager-read", EAGERNESS.word_for(dispatch.eager_read)),
        ("eager-write", EAGERNESS.word_for(dispatch.eager_write)),
        ("full-read", switch(dispatch.full_read)),
        ("order", name_of(&dispatch.order)),
        ("max-conns", or_unset(dispatch.max_connections)),
        ("max-conns-per-client", or_unset(per_client)),
        ("listenq", or_unset(dispatch.listen_queue)),
        ("cache", switch(caches)),
        ("send", SEND_METHODS.word_for(dispatch.send)),
        ("cork", switch(dispatch.cork)),
        ("nodelay", switch(dispatch.nodelay)),
        ("send-buffer", or_unset(send_buffer)),
        ("admission", ADMISSION.word_for(target_delay.is_some())),
        ("target-delay", or_unset(target_delay)),
    ];
    settings
        .map(|(flag, value)| format!("{flag}={value}\n"))
        .concat()
}

fn or_unset(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "unset".into(), |value| value.to_string())
}
