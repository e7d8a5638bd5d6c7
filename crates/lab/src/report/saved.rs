//! Reads the files that `load`, `sweep` and `study` write.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::dataset::{Baselines, Case, Contender, Dataset, Run};
use crate::analysis::{curve, summary};
use crate::exit;
use crate::results::study::{self, Role};
use crate::results::tag::Tag;
use crate::results::{self, RunResult, micro, sweep};

enum Saved {
    Load(Box<RunResult>),
    Sweep(sweep::SweepResult),
    Study(Box<study::StudyResult>),
    Micro(micro::MicroResult),
}

/// Reads a result, a directory of loads and sweeps as the repeats of one contender, or the findings
/// in a directory of studies.
pub fn read(path: &Path) -> Result<Dataset> {
    gather(path).map_err(exit::usage)
}

/// The results with their labels, if all are of `micro`.
pub fn read_micro(paths: &[PathBuf]) -> Option<Vec<(String, micro::MicroResult)>> {
    // A pipe can be read only once, and `read` may yet need it.
    let read = |path: &PathBuf| match path.is_file().then(|| parse(path))? {
        Ok(Saved::Micro(record)) => Some((suffix(path), record)),
        _ => None,
    };
    paths.iter().map(read).collect()
}

/// The label that tells this result's contenders from those of the same name in another: its path
/// without `.json`. Any other extension stays, since it may be part of a version such as `v1.24`.
pub fn suffix(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = text.trim_end_matches('/');
    text.strip_suffix(".json").unwrap_or(text).into()
}

/// What a result is called if it has no name of its own.
fn label(path: &Path) -> String {
    let name = if path.is_dir() {
        path.file_name()
    } else {
        path.file_stem()
    };
    name.unwrap_or(path.as_os_str())
        .to_string_lossy()
        .into_owned()
}

fn gather(path: &Path) -> Result<Dataset> {
    if let Some(suite) = of_suite(path)? {
        return Ok(suite);
    }
    let files = files_in(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut pool = sweep::SweepResult::new(label(path));
    pool.complete = true;
    let mut loads = Vec::new();
    for file in &files {
        match parse(file).with_context(|| format!("cannot read the result {}", file.display()))? {
            Saved::Study(record) if files.len() == 1 => return of_study(&record),
            Saved::Study(_) => bail!(
                "{} is a study among other results: name it by itself",
                file.display()
            ),
            Saved::Micro(_) => bail!(
                "{} is a result of `micro`, which goes only with other such files, each named",
                file.display()
            ),
            Saved::Load(load)
                if files.len() > 1
                    && (1..load.shard_count as usize).contains(&load.shards.len()) =>
            {
                bail!(
                    "{} is a shard, and no repeat: `merge` the shards of each run first",
                    file.display()
                )
            }
            Saved::Load(load) => {
                pool.complete &= !load.interrupted;
                loads.push((load.target_rate, *load));
            }
            Saved::Sweep(record) => {
                if !path.is_dir() {
                    pool.name = record.name;
                }
                pool.complete &= record.complete;
                pool.requirements = record.requirements;
                pool.notices.extend(record.notices);
                loads.extend(
                    record
                        .runs
                        .into_iter()
                        .map(|run| (Some(run.rate), run.load)),
                );
            }
        }
    }
    ensure!(
        !loads.is_empty(),
        "{} holds no finished run",
        path.display()
    );
    Ok(of_loads(&pool, loads))
}

/// The findings of the studies in the subdirectories of `path`. `None` if there are none, or if
/// `path` has results of its own.
fn of_suite(path: &Path) -> Result<Option<Dataset>> {
    let (Err(_), Ok(entries)) = (files_in(path), fs::read_dir(path)) else {
        return Ok(None);
    };
    let mut parts = Vec::new();
    for entry in entries {
        let file = entry?.path().join("results.json");
        if file.is_file() {
            let record = study::StudyResult::read(&file)?;
            if let Some(first) = record.findings.first() {
                parts.push(((first.id.clone(), file), of_study(&record)?));
            }
        }
    }
    parts.sort_by(|a, b| a.0.cmp(&b.0));
    let parts = Vec::from_iter(parts.into_iter().map(|(_, part)| part));
    Ok((!parts.is_empty()).then(|| Dataset {
        title: "Findings".into(),
        ..Dataset::findings_of(parts)
    }))
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|extension| extension == "json")
    });
    ensure!(!files.is_empty(), "it holds no .json file");
    files.sort();
    Ok(files)
}

fn parse(file: &Path) -> Result<Saved> {
    let text = &crate::text::read(file)?;
    Ok(match Tag::of(text)?.format.as_deref() {
        Some(results::FORMAT) => Saved::Load(RunResult::from_json(text)?.into()),
        Some(sweep::FORMAT) => Saved::Sweep(sweep::SweepResult::from_json(text)?),
        Some(study::FORMAT) => Saved::Study(study::StudyResult::from_json(text)?.into()),
        Some(micro::FORMAT) => Saved::Micro(micro::MicroResult::from_json(text)?),
        _ => bail!("it was not written by `load --json`, `sweep`, `study` or `micro`"),
    })
}

pub fn of_sweep(record: &sweep::SweepResult) -> Dataset {
    let loads = record
        .runs
        .iter()
        .map(|run| (Some(run.rate), run.load.clone()));
    of_loads(record, loads.collect())
}

fn of_loads(about: &sweep::SweepResult, loads: Vec<(Option<f64>, RunResult)>) -> Dataset {
    let name = &about.name;
    let origins = loads
        .iter()
        .take(1)
        .map(|(_, load)| origin(name, load))
        .collect();
    let mut contender = Contender::new(name);
    let requirements = about.requirements.iter();
    contender.requirements = requirements.filter_map(|text| text.parse().ok()).collect();
    let one_rate = loads.windows(2).all(|pair| pair[0].0 == pair[1].0);
    let run = if one_rate { Run::of } else { Run::of_step };
    for (rate, load) in loads {
        contender.add(rate, None, run(load));
    }
    let unfinished = (!about.complete).then_some("It ended early, so this is only a part of it.");
    let notices = about.notices.iter().map(String::as_str).chain(unfinished);
    let case = Case {
        contenders: vec![contender],
        ..Case::default()
    };
    Dataset {
        title: if case.has_curves() {
            "Goodput under rising load"
        } else {
            "Load test"
        }
        .into(),
        notices: notices.map(|notice| format!("{name}: {notice}")).collect(),
        origins,
        cases: vec![case],
        ..Dataset::default()
    }
}

fn origin(name: &str, load: &RunResult) -> Vec<(&'static str, String)> {
    let words = load
        .command
        .iter()
        .map(|word| shlex::try_quote(word).unwrap_or_default());
    // `humantime` cannot write a year past 9999.
    let since_epoch = Duration::from_secs(load.started_at_s.min(2e11) as u64);
    let started = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since_epoch);
    vec![
        ("Result", name.into()),
        ("Command", words.collect::<Vec<_>>().join(" ")),
        (
            "Run",
            format!(
                "{started}, highwater-lab {}, seed {}, timeout {} s",
                load.lab_version, load.seed, load.timeout_s
            ),
        ),
        ("Generator's machine", load.machine.to_string()),
    ]
}

pub fn of_study(record: &study::StudyResult) -> Result<Dataset> {
    let mut origin = vec![
        (
            "Study",
            format!("{}, highwater-lab {}", record.name, record.lab_version),
        ),
        ("Machine", record.machine.to_string()),
    ];
    let mut versions: Vec<_> = record
        .contenders
        .iter()
        .filter_map(|one| one.version.clone())
        .collect();
    versions.sort();
    versions.dedup();
    origin.extend(versions.into_iter().map(|version| ("Version", version)));
    Ok(Dataset {
        findings: super::finding::judge(record)?,
        title: format!("Study: {}", record.name),
        description: record.description.clone(),
        notices: record.notices.clone(),
        conclusion: soak_conclusion(record),
        origins: vec![origin],
        cases: summary::tables(record)
            .iter()
            .map(|table| study_case(record, table))
            .collect(),
    })
}

/// The first soak that failed, or else that all passed. `None` without a soak.
fn soak_conclusion(record: &study::StudyResult) -> Option<String> {
    let soaks = (record.runs.iter()).filter_map(|run| Some((run, run.measured.soak.as_ref()?)));
    let (run, soak) = soaks.min_by_key(|(_, soak)| soak.faults.is_empty())?;
    Some(match soak.faults.is_empty() {
        true => "Every soak passed.".into(),
        false => format!("The soak of {} {}.", run.contender, soak.verdict()),
    })
}

fn study_case(record: &study::StudyResult, table: &summary::Table) -> Case {
    let mut ranked: Vec<_> = record.contenders.iter().collect();
    ranked.sort_by_key(|saved| saved.role != Role::Subject);
    let contenders = ranked.into_iter().map(|saved| {
        let mut contender = Contender::new(&saved.name);
        let runs = record.runs.iter();
        for run in runs.filter(|run| run.case == *table.case && run.contender == saved.name) {
            let label = run.rate.map(|rate| rate.to_string());
            contender.add(run.rate.map(|rate| rate.per_second), label, study_run(run));
        }
        contender
    });
    Case {
        name: table.case.to_string(),
        contenders: contenders
            .filter(|contender| !contender.cells.is_empty())
            .collect(),
        study: Some(Baselines {
            peak: table.peak(),
            comparisons: (table.steps.iter())
                .flat_map(|step| table.comparisons(step))
                .collect(),
        }),
    }
}

fn study_run(run: &study::Run) -> Run {
    let load = run.measured.load.clone();
    let memory_bytes = run.usage().peak_memory_bytes;
    Run {
        goodput: run.goodput(),
        is_limited: run.is_limited(),
        is_cost_limited: run.is_cost_limited(),
        generator_saturated: load
            .as_ref()
            .is_some_and(|load| curve::Step::of(0.0, load).generator_saturated),
        load,
        breakdown: run.breakdown(),
        cpu_per_request_s: run.cpu_per_request_s(),
        memory_bytes: (memory_bytes > 0).then_some(memory_bytes as f64),
    }
}
