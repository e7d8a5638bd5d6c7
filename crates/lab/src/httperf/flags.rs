//! httperf's command line as `getopt_long` reads it: any unique prefix names a flag, and a value
//! follows after `=` or as the next word.

/// What a flag takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Takes {
    Nothing,
    Value,
    /// A flag of httperf that is refused. It stays in the table so that prefixes match as in
    /// httperf.
    Unsupported,
}

use Takes::{Nothing, Unsupported, Value};

const FLAGS: &[(&str, Takes)] = &[
    ("add-header", Value),
    ("burst-length", Value),
    ("client", Value),
    ("close-with-reset", Nothing),
    ("debug", Unsupported),
    ("failure-status", Value),
    ("help", Nothing),
    ("hog", Nothing),
    ("http-version", Value),
    ("max-connections", Value),
    ("max-piped-calls", Value),
    ("method", Value),
    ("no-host-hdr", Nothing),
    ("num-calls", Value),
    ("num-conns", Value),
    ("period", Value),
    ("port", Value),
    ("print-reply", Unsupported),
    ("print-request", Unsupported),
    ("rate", Value),
    ("recv-buffer", Value),
    ("retry-on-failure", Unsupported),
    ("send-buffer", Value),
    ("server", Value),
    ("server-name", Value),
    ("session-cookies", Nothing),
    ("ssl", Nothing),
    ("ssl-ciphers", Unsupported),
    ("ssl-no-reuse", Nothing),
    ("think-timeout", Value),
    ("timeout", Value),
    ("uri", Value),
    ("verbose", Nothing),
    ("version", Nothing),
    ("wlog", Value),
    ("wsess", Value),
    ("wsesslog", Value),
    ("wset", Value),
];

/// The flags on the command line. As in httperf, the last of a name counts.
pub struct Flags<'a>(pub Vec<(&'static str, &'a str)>);

pub type Parsed<T> = Result<T, String>;

impl<'a> Flags<'a> {
    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.0
            .iter()
            .rfind(|flag| flag.0 == name)
            .map(|flag| flag.1)
    }

    pub fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub fn get<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&'a str) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.text(name)
            .map(parse)
            .transpose()
            .map_err(|error| format!("--{name}: {error}"))
    }

    /// Refuses what httperf would silently leave without effect.
    pub fn check_combinations(&self) -> Parsed<()> {
        let sessions = self.has("wsess") || self.has("wsesslog");
        let of_sessions = [
            "session-cookies",
            "failure-status",
            "max-connections",
            "max-piped-calls",
        ];
        if let Some(name) = of_sessions
            .into_iter()
            .find(|name| self.has(name) && !sessions)
        {
            return Err(format!("--{name} needs --wsess or --wsesslog"));
        }
        for (a, b) in [
            ("wsesslog", "wsess"),
            ("wsesslog", "wlog"),
            ("wsesslog", "wset"),
            ("wlog", "wset"),
        ] {
            if self.has(a) && self.has(b) {
                return Err(format!("--{a} and --{b} cannot be combined"));
            }
        }
        Ok(())
    }

    /// The flags that the workload overrides. Scripts pass them all the same.
    pub fn overridden(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let pairs = [
            ("num-conns", "wsess"),
            ("num-calls", "wsess"),
            ("num-conns", "wsesslog"),
            ("num-calls", "wsesslog"),
            ("burst-length", "wsesslog"),
            ("uri", "wsesslog"),
            ("uri", "wlog"),
        ];
        pairs
            .into_iter()
            .filter(|(flag, by)| self.has(flag) && self.has(by))
    }
}

/// Turns the words into pairs of a flag's full name and its value, which may be empty.
pub fn split(words: &[String]) -> Result<Vec<(&'static str, &str)>, String> {
    let mut flags = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        if let Some(long) = word.strip_prefix("--") {
            let (prefix, attached) = match long.split_once('=') {
                Some((prefix, value)) => (prefix, Some(value)),
                None => (long, None),
            };
            let (name, takes) = complete(prefix)?;
            let value = match (takes, attached) {
                (Unsupported, _) => return Err(unsupported(name)),
                (Nothing, None) => "",
                (Nothing, Some(_)) => return Err(format!("--{name} takes no value")),
                (Value, Some(value)) => value,
                (Value, None) => words.next().ok_or(format!("--{name} needs a value"))?,
            };
            flags.push((name, value));
        } else if let Some(letters) = word.strip_prefix('-').filter(|rest| !rest.is_empty()) {
            for letter in letters.chars() {
                flags.push((short(letter)?, ""));
            }
        } else {
            return Err(format!(
                "`{word}` is not a flag (name the target with --server, --port and --uri)"
            ));
        }
    }
    Ok(flags)
}

fn complete(prefix: &str) -> Result<(&'static str, Takes), String> {
    let candidates: Vec<_> = FLAGS
        .iter()
        .filter(|flag| flag.0.starts_with(prefix))
        .collect();
    match candidates[..] {
        [] => Err(format!("there is no flag --{prefix} (--help lists them)")),
        // The table is sorted, so an exact name comes first.
        [only] => Ok(*only),
        [first, ..] if first.0 == prefix => Ok(*first),
        _ => {
            let names: Vec<_> = candidates.iter().map(|flag| flag.0).collect();
            Err(format!("--{prefix} could be --{}", names.join(" or --")))
        }
    }
}

fn short(letter: char) -> Result<&'static str, String> {
    match letter {
        'h' => Ok("help"),
        'v' => Ok("verbose"),
        'V' => Ok("version"),
        'd' => Err(unsupported("debug")),
        _ => Err(format!("there is no flag -{letter} (--help lists them)")),
    }
}

fn unsupported(name: &str) -> String {
    format!("httperf's --{name} is not supported (--help lists the flags that are)")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[test]
    fn prefixes_and_both_forms_of_value_are_read() {
        assert!(FLAGS.is_sorted_by_key(|flag| flag.0));
        assert_eq!(
            split(&words(
                "--num-conn 5 --ra=1 --server=a --uri /?a=b --ssl --session-cookie -vV"
            ))
            .unwrap(),
            [
                ("num-conns", "5"),
                ("rate", "1"),
                ("server", "a"),
                ("uri", "/?a=b"),
                ("ssl", ""),
                ("session-cookies", ""),
                ("verbose", ""),
                ("version", ""),
            ]
        );
    }

    #[test]
    fn a_refusal_names_the_flag() {
        for (line, reason) in [
            ("--num-c 5", "--num-c could be --num-calls or --num-conns"),
            ("--print-rep", "--print-reply is not supported"),
            ("-d1", "--debug is not supported"),
            ("--turbo", "no flag --turbo"),
            ("--port", "--port needs a value"),
            ("--hog=1", "--hog takes no value"),
            ("http://a/", "`http://a/` is not a flag"),
        ] {
            let error = split(&words(line)).unwrap_err();
            assert!(error.contains(reason), "{error}");
        }
    }
}
