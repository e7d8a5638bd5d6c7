//! Which cells `--quick` and `--smoke` run, and how often.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::{Contender, Plan, RateSpec, Selection, Workload};
use crate::analysis::finding::{CellKey, MIN_REPEATS, Relevance};
use crate::study::spec::{Profile, Source, StudyFile};

/// Gives each cell its number of repeats. Ask in the plan's order, since `--smoke` runs only the
/// first cell of each case and of each contender.
pub struct RepeatPolicy<'a> {
    file: &'a StudyFile,
    plan: &'a Plan<'a>,
    cases: BTreeSet<&'a str>,
    programs: BTreeSet<&'a str>,
}

impl Profile {
    /// The repeats of this profile, for a case that asks for `written`.
    pub fn repeats(self, written: u32) -> u32 {
        match self {
            Self::Full => written,
            Self::Quick => written.min(MIN_REPEATS),
            Self::Smoke => 1,
        }
    }

    /// Checks the findings against the whole study and against this profile of it, whatever is
    /// selected.
    pub fn check_findings(self, source: &Source) -> Result<()> {
        let file = &source.file;
        let profiles = [Self::Full].into_iter();
        let profiles = profiles.chain((self == Self::Quick).then_some(self));
        for profile in profiles.filter(|_| !file.findings.is_empty()) {
            let keys = keys(&Plan::new(source, &Selection::whole(profile))?);
            for finding in &file.findings {
                let (id, names) = (&finding.id, || finding.check_names(&keys));
                match profile {
                    Self::Full => (names().and_then(|()| finding.check_matches(&keys)))
                        .with_context(|| format!("in the finding {id}")),
                    _ => (finding.check_matches(&keys))
                        .with_context(|| format!("in the finding {id}, with --quick")),
                }?;
            }
        }
        Ok(())
    }
}

impl<'a> RepeatPolicy<'a> {
    pub fn new(file: &'a StudyFile, plan: &'a Plan<'a>) -> Self {
        Self {
            file,
            plan,
            cases: BTreeSet::new(),
            programs: BTreeSet::new(),
        }
    }

    pub fn repeats(
        &mut self,
        workload: &'a Workload,
        contender: &'a Contender,
        rate_spec: RateSpec,
    ) -> u32 {
        let wanted = match self.plan.profile {
            Profile::Full => Relevance::Judged,
            Profile::Quick => {
                let key = CellKey::new(&workload.case, &contender.name, rate_spec);
                let relevances = self.file.findings.iter().map(|one| one.relevance(&key));
                relevances.max().unwrap_or(Relevance::Judged)
            }
            Profile::Smoke => {
                let is_baseline = contender.executable.is_some();
                let new_case = self.cases.insert(&workload.case.name);
                match self.programs.insert(&contender.program.name) || new_case || is_baseline {
                    true => Relevance::Judged,
                    false => Relevance::None,
                }
            }
        };
        match wanted {
            Relevance::Judged => workload.repeats,
            Relevance::Drawn => 1,
            Relevance::None => 0,
        }
    }
}

fn keys(plan: &Plan) -> Vec<CellKey> {
    let mut keys = Vec::new();
    for workload in &plan.workloads {
        for contender in
            (plan.contenders.iter()).filter(|contender| contender.takes_part_in(workload.table))
        {
            let key = |&rate_spec| CellKey::new(&workload.case, &contender.name, rate_spec);
            keys.extend(workload.rates.iter().map(key));
        }
    }
    keys
}
