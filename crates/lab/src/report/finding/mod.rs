//! A study's findings as a reader gets them: a row each in one table, and a section each with
//! its rules, its charts and the counters behind them.

mod charts;
mod markdown;

pub use markdown::markdown;

use super::chart::Chart;
use super::page::Section;
use super::table::Table;
use crate::analysis::finding::{
    self, Figures, Finding, Judgement, MAX_CHARTS, Relevance, Rule, Sample, Test, Verdict,
};
use crate::results::study::StudyResult;
use crate::stats::Estimate;
use crate::terminal::printable;
use crate::units::Unit;

const EXPLANATION: &str = "A rule is worked out once for each repeat, and is given as the mean (for a ratio, the geometric mean) with its 95% confidence interval. It holds if the whole interval meets its bound, does not hold if the whole interval misses it, and is otherwise undecided. A verdict needs three repeats. A finding holds if all of its measurable rules do, and does not hold if one does not. Runs that the generator or the machine limited enter no verdict. In charts, a star or a hollow marker shows a point that had such a run.";

/// The suffixes of the file names of a finding's charts.
const CHART_WORDS: [&str; MAX_CHARTS] = ["", "2", "3", "4"];

pub struct Judged {
    id: String,
    statement: String,
    is_question: bool,
    note: String,
    verdict: Verdict,
    rules: Vec<Row>,
    charts: Vec<Chart>,
    counters: Table,
}

/// One rule, in words.
struct Row {
    name: String,
    measured: String,
    /// Empty where it is not measurable, as `test` is.
    needs: String,
    test: String,
    verdict: Verdict,
}

pub fn judge(record: &StudyResult) -> anyhow::Result<Vec<Judged>> {
    if record.findings.is_empty() {
        return Ok(Vec::new());
    }
    finding::check(&record.findings, &record.figures)?;
    let figures = Figures::with(&record.figures)?;
    let samples = finding::samples(record);
    let judged = |finding| Judged::of(finding, &figures, &samples);
    Ok(record.findings.iter().map(judged).collect())
}

/// The table of all findings, and then each by itself.
pub fn sections(findings: Vec<Judged>) -> Vec<Section> {
    let mut table = Table::new(&[""], &["Claim or question", "Measured", "Verdict"]);
    for one in &findings {
        let measured: Vec<_> = one.rules.iter().map(|row| one.sentence(row)).collect();
        let (statement, verdict) = (one.statement.clone(), one.word(one.verdict).into());
        let cells = vec![one.id.clone(), statement, measured.join("\n"), verdict];
        table.push(None, cells);
    }
    let overview = (!findings.is_empty()).then(|| Section {
        heading: "Findings".into(),
        summary: table,
        explanation: EXPLANATION,
        ..Section::default()
    });
    let each = findings.into_iter().map(Judged::section);
    overview.into_iter().chain(each).collect()
}

/// The findings by verdict, in a sentence. `None` without findings.
pub fn conclusion(findings: &[Judged]) -> Option<String> {
    let mut by_word: Vec<(&str, Vec<&str>)> = Vec::new();
    for one in findings {
        let word = one.word(one.verdict);
        match by_word.iter_mut().find(|(known, _)| *known == word) {
            Some((_, ids)) => ids.push(&one.id),
            None => by_word.push((word, vec![&one.id])),
        }
    }
    by_word.sort_by_key(|(_, ids)| std::cmp::Reverse(ids.len()));
    let counts = by_word
        .iter()
        .map(|(word, ids)| format!("“{word}” for {}", ids.join(", ")));
    findings.first()?;
    Some(format!(
        "The verdict is {}.",
        Vec::from_iter(counts).join("; ")
    ))
}

/// For the terminal.
pub fn text(findings: &[Judged]) -> String {
    let lines = findings.iter().flat_map(|one| {
        let rules = (one.rules.iter()).map(|row| format!("  {}", one.sentence(row)));
        let verdict = format!("{}: {}", one.id, one.word(one.verdict));
        [String::new(), verdict, format!("  {}", one.statement)]
            .into_iter()
            .chain(rules)
    });
    lines.map(|line| printable(&line) + "\n").collect()
}

impl Judged {
    fn of(finding: &Finding, figures: &Figures, samples: &[Sample]) -> Self {
        let row =
            |rule: &Rule| Row::of(rule, rule.judge(&finding.scope, figures, samples), figures);
        let rules: Vec<Row> = finding.rules.iter().map(row).collect();
        let verdicts = rules.iter().map(|row| row.verdict);
        let shown = (samples.iter()).filter(|one| finding.relevance(&one.key) > Relevance::None);
        Self {
            id: finding.id.clone(),
            statement: finding.statement().into(),
            is_question: finding.question.is_some(),
            note: finding.note.clone(),
            verdict: verdicts.max().unwrap_or(Verdict::NotMeasured),
            rules,
            charts: (finding.charts.iter())
                .filter_map(|chart| charts::draw(finding, chart, figures, samples))
                .collect(),
            counters: counters(shown, figures),
        }
    }

    pub fn charts(&self) -> usize {
        self.charts.len()
    }

    fn word(&self, verdict: Verdict) -> &'static str {
        match verdict {
            Verdict::Holds if self.is_question => "yes",
            Verdict::DoesNotHold if self.is_question => "no",
            Verdict::Holds => "holds",
            Verdict::DoesNotHold => "does not hold",
            Verdict::Undecided => "undecided",
            Verdict::TooFewRepeats => "too few repeats",
            Verdict::NotMeasured => "not measured",
            Verdict::NotMeasurable => "not measurable",
        }
    }

    fn sentence(&self, row: &Row) -> String {
        let (name, measured, word) = (&row.name, &row.measured, self.word(row.verdict));
        match row.verdict {
            Verdict::NotMeasurable | Verdict::NotMeasured => format!("{name}: {word}: {measured}"),
            _ if self.rules.len() == 1 => format!("{name}: {measured}; needs {}", row.needs),
            _ => format!("{name}: {measured}; needs {}: {word}", row.needs),
        }
    }

    fn section(self) -> Section {
        let mut rules = Table::new(&["Rule"], &["Measured", "Needs", "Verdict", "Test"]);
        for row in &self.rules {
            let verdict = self.word(row.verdict);
            let cells = [&*row.name, &row.measured, &row.needs, verdict, &row.test];
            rules.push(None, cells.map(String::from).into());
        }
        let verdict = format!("Verdict: {}.", self.word(self.verdict));
        let prose = [self.statement, verdict, self.note];
        Section {
            heading: self.id,
            prose: prose.into_iter().filter(|text| !text.is_empty()).collect(),
            summary: rules,
            charts: CHART_WORDS.into_iter().zip(self.charts).collect(),
            explanation: EXPLANATION,
            details: self.counters,
            ..Section::default()
        }
    }
}

impl Row {
    fn of(rule: &Rule, judgement: Judgement, figures: &Figures) -> Self {
        let test = rule.test.as_ref();
        let unit = test.and_then(|test| figures.unit(&test.formula));
        let unit = unit.unwrap_or_default();
        let measured = judgement.measured.map(|estimate| {
            let shown = format!("{}, n={}", ranged(estimate, unit), judgement.repeats);
            let picked: Vec<_> = (judgement.picked.iter())
                .map(|sample| sample.key.without("case").to_string())
                .collect();
            match picked.join(" and ").as_str() {
                "" => shown,
                picked => format!("{shown}, with {picked}"),
            }
        });
        Self {
            name: rule.name.clone(),
            measured: measured.unwrap_or_else(|reason| reason),
            needs: test.map_or(String::new(), |test| needs(test, unit)),
            test: test.map_or(String::new(), |test| test.text.clone()),
            verdict: judgement.verdict,
        }
    }
}

fn needs(test: &Test, unit: Unit) -> String {
    match [test.above, test.below].map(|bound| bound.map(|bound| unit.tick(bound))) {
        [Some(low), Some(high)] => format!("{low} to {high}"),
        [Some(low), None] => format!("over {low}"),
        [None, high] => format!("under {}", high.unwrap_or_default()),
    }
}

fn ranged(estimate: Estimate, unit: Unit) -> String {
    let show = |value: f64| match value {
        f64::INFINITY => "infinite".into(),
        _ => unit.show(value),
    };
    match [estimate.value, estimate.low, estimate.high].map(show) {
        [value, low, high] if low == high => value,
        [value, low, high] => format!("{value} ({low} to {high})"),
    }
}

/// The median of every figure at each point.
fn counters<'a>(samples: impl Iterator<Item = &'a Sample>, figures: &Figures) -> Table {
    let titles = figures.iter().map(|(_, figure)| figure.title.as_str());
    let headings: Vec<&str> = ["", "Runs"].into_iter().chain(titles).collect();
    let mut table = Table::new(&headings, &[]);
    for sample in samples {
        let medians = figures.iter().map(|(name, figure)| {
            let spread = sample.spread(figures, name);
            spread.map_or(String::new(), |spread| figure.unit.show(spread.median))
        });
        let first = [sample.key.to_string(), sample.repeats().to_string()];
        table.push(None, first.into_iter().chain(medians).collect());
    }
    table
}
