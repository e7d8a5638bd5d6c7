//! The error for settings that are valid one by one, but not together or not on this machine.

use super::Settings;

pub type Result<T> = std::result::Result<T, SettingError>;

#[derive(Debug)]
pub struct SettingError {
    /// The setting at fault. The file reports the error on this key's line.
    pub key: &'static str,
    /// Names settings as keys, in backticks.
    pub message: String,
}

impl SettingError {
    /// The message for a command line: each `` `key` `` becomes `--key`.
    pub fn with_flags(self) -> anyhow::Error {
        let keys = Settings::keys().into_iter().chain(["listen".into()]);
        let respell = |text: String, key| text.replace(&format!("`{key}`"), &format!("--{key}"));
        anyhow::Error::msg(keys.fold(self.message, respell))
    }
}

/// Returns a [`SettingError`] for `key`, with a formatted message.
macro_rules! refuse {
    ($key:expr, $($message:tt)+) => {
        return Err($crate::config::SettingError { key: $key, message: format!($($message)+) })
    };
}

/// As `refuse!`, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::config::settings::error::refuse!($($error)+);
        }
    };
}

pub(super) use {refuse, require};
