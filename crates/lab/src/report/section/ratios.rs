//! Results that were measured apart, each against the first: ratios with their confidence intervals.

use crate::report::compare::{Comparison, Group, matching};
use crate::report::dataset::Case;
use crate::report::page::Section;

/// A section for each contender after the first.
pub fn sections(case: &Case) -> Vec<Section> {
    let Some((first, others)) = case
        .contenders
        .split_first()
        .filter(|_| case.study.is_none())
    else {
        return Vec::new();
    };
    let sections = others.iter().flat_map(|other| {
        let heading = format!("{} {} against {}", case.name, other.name, first.name);
        let group = Group {
            heading: heading.trim_start().into(),
            rows: matching::rows(first, other),
        };
        let comparison = Comparison::new(vec![group], Vec::new());
        let prose = format!(
            "A is “{}”, and B is “{}”. {}",
            first.name,
            other.name,
            comparison.conclusion()
        );
        let sections = comparison.sections().into_iter();
        sections.map(move |section| Section {
            prose: vec![prose.clone()],
            ..section
        })
    });
    sections.collect()
}
