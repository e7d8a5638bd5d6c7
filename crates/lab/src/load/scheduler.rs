//! Which shard this process is, as the scheduler that started it says.

use std::env;

use anyhow::{Context, Result, anyhow};

use crate::schedule::Shard;

/// Kubernetes tells a pod its index and not the count, so the Job has to.
pub const KUBERNETES_COUNT: &str = "HIGHWATER_SHARDS";

/// The shard, if this process is one of several.
pub fn shard() -> Result<Option<Shard>> {
    let is_set = |name| env::var_os(name).is_some();
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, though it runs once.
    let is_batch_script = is_set("SLURM_JOB_ID") && !is_set("SLURM_STEP_ID");
    // Innermost first: mpirun may run within a Slurm step, and either within a pod.
    let [index, count] = if is_set("OMPI_COMM_WORLD_SIZE") {
        ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"]
    } else if is_set("SLURM_STEP_NUM_TASKS") {
        ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"]
    } else if is_set("SLURM_PROCID") && is_set("SLURM_NTASKS") && !is_batch_script {
        ["SLURM_PROCID", "SLURM_NTASKS"]
    } else if is_set("JOB_COMPLETION_INDEX") || is_set(KUBERNETES_COUNT) {
        ["JOB_COMPLETION_INDEX", KUBERNETES_COUNT]
    } else {
        return Ok(None);
    };
    let value = |name: &str, other: &str| {
        env::var(name).ok().with_context(|| {
            format!("{other} is set and {name} is not: set it too, or give --shard I/N")
        })
    };
    let (i, n) = (value(index, count)?, value(count, index)?);
    let shard: Shard = format!("{i}/{n}").parse().map_err(|_| {
        anyhow!("{index}={i:?} and {count}={n:?} name no shard: the index runs from 0 to N-1")
    })?;
    Ok((shard.count > 1).then_some(shard))
}
