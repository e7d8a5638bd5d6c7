//! The table of findings as Markdown, to go into a page of prose.

use super::Judged;
use crate::report::dataset::Dataset;
use crate::report::markup::put;

/// The column of the paper's numbers, which is left out if it is empty.
const PAPER: usize = 2;

/// `None` if there are no findings.
pub fn markdown(results: &Dataset) -> Option<String> {
    results.findings.first()?;
    let mut out = String::new();
    for (is_question, [statement, verdict]) in [
        (false, ["finding", "verdict"]),
        (true, ["question", "answer"]),
    ] {
        let findings = results.findings.iter();
        let findings = Vec::from_iter(findings.filter(|one| one.is_question() == is_question));
        let rows = Vec::from_iter(findings.iter().flat_map(|one| rows(one)));
        let has_paper = rows.iter().any(|row| !row[PAPER].is_empty());
        let line = |cells: [String; 5]| {
            let mut cells = Vec::from(cells);
            if !has_paper {
                cells.remove(PAPER);
            }
            format!("| {} |\n", cells.join(" | "))
        };
        if !rows.is_empty() {
            let head = [["", statement, "paper", "measured", verdict], ["---"; 5]];
            let head = head.map(|cells| cells.map(String::from));
            out.extend(head.into_iter().chain(rows).map(line));
            out.push('\n');
        }
    }
    let origins = results.origins.iter().flatten();
    let origins = origins.map(|(name, value)| format!("{name}: {value}"));
    let mut said = Vec::new();
    for line in origins.chain(results.notices.iter().cloned()) {
        if !said.contains(&line) {
            put!(out, "- {}", escaped(&line));
            said.push(line);
        }
    }
    Some(out)
}

/// The finding's own row has its verdict in bold.
fn rows(one: &Judged) -> Vec<[String; 5]> {
    let cell = |text: String| Vec::from_iter(text.lines().map(escaped)).join("<br>");
    let mut rows = Vec::from_iter(one.table_rows().into_iter().map(|row| row.map(cell)));
    let [.., verdict] = &mut rows[0];
    *verdict = format!("**{verdict}**");
    rows
}

/// Keeps a user's text from being markup, or from ending its cell or its row.
fn escaped(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        out.extend(r"\`*_[]<>|&~#$".contains(c).then_some('\\'));
        out.push(if c.is_control() { ' ' } else { c });
    }
    out
}
