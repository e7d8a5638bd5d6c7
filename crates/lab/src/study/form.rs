//! The shorter forms of a study, and which of its points each of them runs.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::file::StudyFile;
use super::plan::{Entrant, Pace, Plan, Selection, Workload};
use crate::analysis::finding::{FEWEST_REPEATS, Interest, Place};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Form {
    #[default]
    Full,
    /// Only what the findings need.
    Quick,
    /// Each case and each contender once, to see that they work.
    Smoke,
}

/// Deals out the repeats of a plan's points, when asked about each in turn.
pub struct Ration<'a> {
    file: &'a StudyFile,
    plan: &'a Plan<'a>,
    cases: BTreeSet<&'a str>,
    programs: BTreeSet<&'a str>,
}

impl Form {
    /// The name of its flag, and of its table in a file.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Full => None,
            Self::Quick => Some("quick"),
            Self::Smoke => Some("smoke"),
        }
    }

    /// What a file's repeats come to in this form.
    pub fn repeats(self, written: u32) -> u32 {
        match self {
            Self::Full => written,
            Self::Quick => written.min(FEWEST_REPEATS),
            Self::Smoke => 1,
        }
    }

    /// Checks the findings against the whole study and against this form of it, whichever part
    /// is to be run.
    pub fn check_findings(self, file: &StudyFile) -> Result<()> {
        let forms = [Self::Full].into_iter();
        let forms = forms.chain((self == Self::Quick).then_some(self));
        for form in forms.filter(|_| !file.findings.is_empty()) {
            let places = places(&Plan::new(file, &Selection::whole(form))?);
            for finding in &file.findings {
                let (id, names) = (&finding.id, || finding.check_names(&places));
                match form {
                    Self::Full => (names().and_then(|()| finding.check_matches(&places)))
                        .with_context(|| format!("in the finding {id}")),
                    _ => (finding.check_matches(&places))
                        .with_context(|| format!("in the finding {id}, with --quick")),
                }?;
            }
        }
        Ok(())
    }
}

impl<'a> Ration<'a> {
    pub fn new(file: &'a StudyFile, plan: &'a Plan<'a>) -> Self {
        Self {
            file,
            plan,
            cases: BTreeSet::new(),
            programs: BTreeSet::new(),
        }
    }

    pub fn repeats(&mut self, workload: &'a Workload, entrant: &'a Entrant, pace: Pace) -> u32 {
        let wanted = match self.plan.form {
            Form::Full => Interest::Judged,
            Form::Quick => {
                let place = Place::new(&workload.case, &entrant.name, pace);
                let interests = self.file.findings.iter().map(|one| one.interest(&place));
                interests.max().unwrap_or(Interest::Judged)
            }
            Form::Smoke => {
                let new_case = self.cases.insert(&workload.case.name);
                match self.programs.insert(&entrant.program.name) || new_case {
                    true => Interest::Judged,
                    false => Interest::None,
                }
            }
        };
        match wanted {
            Interest::Judged => workload.repeats,
            Interest::Drawn => 1,
            Interest::None => 0,
        }
    }
}

fn places(plan: &Plan) -> Vec<Place> {
    let mut places = Vec::new();
    for workload in &plan.workloads {
        for entrant in
            (plan.entrants.iter()).filter(|entrant| entrant.takes_part_in(workload.table))
        {
            let place = |&pace| Place::new(&workload.case, &entrant.name, pace);
            places.extend(workload.paces.iter().map(place));
        }
    }
    places
}
