//! The machine on which a result was measured.

use std::fmt;

use procfs::{CpuInfo, Current};
use serde::{Deserialize, Serialize};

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
        let cpus = CpuInfo::current().ok();
        let model = cpus.as_ref().and_then(|cpus| cpus.model_name(0));
        let memory = rustix::system::sysinfo();
        Self {
            kernel: format!("Linux {}", uname.release().to_string_lossy()),
            architecture: uname.machine().to_string_lossy().into_owned(),
            cpu_model: model.unwrap_or_default().to_owned(),
            cpus: cpus.as_ref().map_or(0, |cpus| cpus.num_cores() as u32),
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
        let memory = bytesize::ByteSize(self.memory_bytes);
        write!(f, "{model}, {} CPUs, {memory}, {}", self.cpus, self.kernel)
    }
}
