//! The machine on which a result was measured.

use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use crate::units::format_size;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub kernel: String,
    pub architecture: String,
    pub cpu_model: String,
    pub cpus: u32,
    pub memory_bytes: u64,
}

impl Machine {
    /// Describes this machine. What `/proc` does not tell stays empty.
    pub fn detect() -> Self {
        let uname = rustix::system::uname();
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let values = |key| {
            let fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
            fields.filter_map(move |(name, value)| (name.trim() == key).then_some(value.trim()))
        };
        let memory = rustix::system::sysinfo();
        Self {
            kernel: format!("Linux {}", uname.release().to_string_lossy()),
            architecture: uname.machine().to_string_lossy().into_owned(),
            cpu_model: values("model name").next().unwrap_or_default().to_owned(),
            cpus: values("processor").count() as u32,
            memory_bytes: memory.totalram as u64 * u64::from(memory.mem_unit),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = if self.cpu_model.is_empty() {
            &self.architecture
        } else {
            &self.cpu_model
        };
        let memory = format_size(self.memory_bytes);
        write!(f, "{model}, {} CPUs, {memory}, {}", self.cpus, self.kernel)
    }
}
