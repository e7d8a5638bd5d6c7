//! The table of findings as Markdown, to go into a page of prose.

use super::Judged;
use crate::report::dataset::Dataset;
use crate::report::markup::put;

/// `None` if there are no findings.
pub fn markdown(results: &Dataset) -> Option<String> {
    results.findings.first()?;
    let mut out = String::new();
    for (is_question, headings) in [
        (false, "| | claim | measured | verdict |"),
        (true, "| | question | measured | answer |"),
    ] {
        let findings = results.findings.iter();
        let rows: Vec<String> = (findings.filter(|one| one.is_question == is_question))
            .map(row)
            .collect();
        if !rows.is_empty() {
            let rows = rows.join("\n");
            put!(out, "{headings}\n| --- | --- | --- | --- |\n{rows}\n");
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

fn row(one: &Judged) -> String {
    let rules = one.rules.iter().map(|row| escaped(&one.sentence(row)));
    format!(
        "| {} | {} | {} | **{}** |",
        escaped(&one.id),
        escaped(&one.statement),
        rules.collect::<Vec<_>>().join("<br>"),
        one.word(one.verdict)
    )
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
