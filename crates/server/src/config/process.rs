//! The user and the sandbox that the process takes on once its listeners are bound.

use std::path::PathBuf;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub user: Option<User>,
    pub pid_file: Option<PathBuf>,
    pub sandbox: bool,
    /// What the sandbox lets the server read, beside what the configuration names.
    pub sandbox_allow: Vec<PathBuf>,
    /// No address was given, so sockets from systemd take the place of the default.
    pub listens_by_default: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub id: u32,
    pub group: u32,
    pub other_groups: Vec<u32>,
}

impl User {
    /// Takes a name, or the number of a user that the system knows.
    pub fn find(name: &str) -> Result<Self, String> {
        let by_number = || uzers::get_user_by_uid(name.parse().ok()?);
        let user = uzers::get_user_by_name(name).or_else(by_number);
        let user = user.ok_or("this machine has no such user")?;
        let (name, group) = (user.name(), user.primary_group_id());
        Ok(Self {
            other_groups: highwater_io::process::groups_of(name, group)
                .map_err(|error| format!("cannot list that user's groups: {error}"))?,
            name: name.to_string_lossy().into_owned(),
            id: user.uid(),
            group,
        })
    }
}
