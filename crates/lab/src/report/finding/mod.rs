//! A study's findings as a reader gets them: one table of them all, and a section each with
//! its rules, its charts and the counters behind them.

mod charts;
mod markdown;

pub use markdown::markdown;

use super::chart::Chart;
use super::page::Section;
use super::table::Table;
use crate::analysis::finding::{
    self, Figures, Finding, Judgement, MAX_CHARTS, MIN_REPEATS, Relevance, Rule, Sample, Test,
    Verdict,
};
use crate::results::study::StudyResult;
use crate::stats::Estimate;
use crate::terminal::printable;
use crate::units::Unit;

const EXPLANATION: &str = "A rule is worked out once for each repeat, and is given as the mean (for a ratio, the geometric mean) with its 95% confidence interval. It holds if the whole interval meets its bound, does not hold if the whole interval misses it, and is otherwise undecided. A verdict needs three repeats. A claim holds if all of its measurable rules do, does not hold if all but its side clauses fail, and partly holds if a main rule holds and another rule does not. Runs that the generator or the machine limited enter no verdict. In charts, a star or a hollow marker shows a point that had such a run.";

/// The suffixes of the file names of a finding's charts.
const CHART_WORDS: [&str; MAX_CHARTS] = ["", "2", "3", "4"];

pub struct Judged {
    study: String,
    finding: Finding,
    /// The formulas of the study's own figures, on which the meaning of its rules depends.
    own_figures: Vec<(String, String)>,
    /// One for each of the finding's rules.
    rows: Vec<Row>,
    charts: Vec<Chart>,
    counters: Table,
}

/// One rule's result, in words.
struct Row {
    /// One for each run of the study. Empty if the rule has nothing to measure.
    measured: Vec<String>,
    /// Its bounds. `None` where it is not measurable.
    needs: Option<String>,
    verdict: Verdict,
}

pub fn judge(record: &StudyResult) -> anyhow::Result<Vec<Judged>> {
    if record.findings.is_empty() {
        return Ok(Vec::new());
    }
    finding::check(&record.findings, &record.figures)?;
    let figures = Figures::with(&record.figures)?;
    let samples = finding::samples(record);
    let judged = |finding| Judged::of(finding, record, &figures, &samples);
    Ok(record.findings.iter().map(judged).collect())
}

/// The table of all findings, and then each by itself.
pub fn sections(findings: Vec<Judged>) -> Vec<Section> {
    let mut table = Table::new(&[""], &["Finding", "Paper", "Measured", "Verdict"]);
    for cells in findings.iter().flat_map(Judged::table_rows) {
        table.push(None, cells.into());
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
        let word = one.word(one.verdict());
        match by_word.iter_mut().find(|(known, _)| *known == word) {
            Some((_, ids)) => ids.push(&one.finding.id),
            None => by_word.push((word, vec![&one.finding.id])),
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
    let mut lines = Vec::new();
    for one in findings {
        let verdict = format!("{}: {}", one.finding.id, one.word(one.verdict()));
        let statement = format!("  {}", one.finding.statement());
        lines.extend([String::new(), verdict, statement]);
        for [name, paper, measured, verdict] in one.rule_rows() {
            let paper = (!paper.is_empty()).then(|| format!("paper: {paper}"));
            let measured = (!measured.is_empty()).then_some(measured);
            let parts = Vec::from_iter([measured, paper, Some(verdict)].into_iter().flatten());
            lines.push(format!("  {name}: {}", parts.join("; ")));
        }
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

impl Judged {
    fn of(finding: &Finding, record: &StudyResult, figures: &Figures, samples: &[Sample]) -> Self {
        let row =
            |rule: &Rule| Row::of(rule, rule.judge(&finding.scope, figures, samples), figures);
        let shown = (samples.iter()).filter(|one| finding.relevance(&one.key) > Relevance::None);
        Self {
            study: record.name.clone(),
            finding: finding.clone(),
            own_figures: (record.figures.iter())
                .map(|(name, figure)| (name.clone(), figure.is.clone()))
                .collect(),
            rows: finding.rules.iter().map(row).collect(),
            charts: (finding.charts.iter())
                .filter_map(|chart| charts::draw(finding, chart, figures, samples))
                .collect(),
            counters: counters(shown, figures),
        }
    }

    /// Adds this finding to `all`. If another run of its study is there, each rule keeps its verdict
    /// only where the two agree. Returns what a reader has to be told of that.
    pub fn join(self, all: &mut Vec<Self>) -> Option<String> {
        let (study, id) = (self.study.clone(), self.finding.id.clone());
        let is_same = |other: &Self| other.study == study && other.finding.id == id;
        let first = (all.iter_mut()).find(|other| is_same(other) && other.has_rules_of(&self));
        let Some(first) = first else {
            let differs = all.iter().any(is_same);
            all.push(self);
            return differs.then(|| {
                format!(
                    "The runs of {study} have different rules for {id}, so it has no joint verdict."
                )
            });
        };
        for (row, again) in first.rows.iter_mut().zip(self.rows) {
            row.verdict = row.verdict.joint(again.verdict);
            row.measured.extend(again.measured);
        }
        Some(format!(
            "{study} was run more than once. A verdict stands only where the runs agree, and a finding's charts show the first."
        ))
    }

    pub fn charts(&self) -> usize {
        self.charts.len()
    }

    fn has_rules_of(&self, other: &Self) -> bool {
        let meaning = |one: &Self| {
            let rule = |rule: &Rule| (rule.measure().map(|it| it.text.clone()), rule.side);
            let rules = Vec::from_iter(one.finding.rules.iter().map(rule));
            (one.finding.scope.to_string(), one.is_question(), rules)
        };
        meaning(self) == meaning(other) && self.own_figures == other.own_figures
    }

    fn is_question(&self) -> bool {
        self.finding.question.is_some()
    }

    fn verdict(&self) -> Verdict {
        let verdicts = Vec::from_iter(self.rows.iter().map(|row| row.verdict));
        self.finding.verdict(&verdicts)
    }

    fn word(&self, verdict: Verdict) -> &'static str {
        match verdict {
            Verdict::Holds if self.is_question() => "yes",
            Verdict::DoesNotHold if self.is_question() => "no",
            Verdict::Holds => "holds",
            Verdict::PartlyHolds => "partly holds",
            Verdict::DoesNotHold => "does not hold",
            Verdict::Undecided => "undecided",
            Verdict::NotMeasurable => "not measurable",
        }
    }

    /// Its part of the table of all findings: its id, statement and verdict, and then its rules.
    fn table_rows(&self) -> Vec<[String; 5]> {
        let (finding, verdict) = (&self.finding, self.word(self.verdict()));
        let own = [&finding.id, finding.statement(), "", "", verdict].map(String::from);
        let rules = (self.rule_rows()).map(|[name, paper, measured, verdict]| {
            [String::new(), name, paper, measured, verdict]
        });
        [own].into_iter().chain(rules).collect()
    }

    /// For each rule its name, the paper's number, ours with a line for each run, and its verdict.
    fn rule_rows(&self) -> impl Iterator<Item = [String; 4]> {
        let rules = self.finding.rules.iter().zip(&self.rows);
        rules.map(|(rule, row)| {
            let side = if rule.side { " (side clause)" } else { "" };
            let word = self.word(row.verdict);
            let verdict = match &row.needs {
                Some(needs) => format!("{word} (needs {needs})"),
                None => format!("{word}: {}", rule.not_measurable.as_deref().unwrap_or("")),
            };
            let (name, measured) = (rule.name.clone() + side, row.measured.join("\n"));
            [name, rule.paper.clone(), measured, verdict]
        })
    }

    fn section(self) -> Section {
        let mut rules = Table::new(&["Rule"], &["Paper", "Measured", "Verdict", "Test"]);
        for (cells, rule) in self.rule_rows().zip(&self.finding.rules) {
            let test = rule.measure().map_or(String::new(), |it| it.text.clone());
            rules.push(None, cells.into_iter().chain([test]).collect());
        }
        let verdict = format!("Verdict: {}.", self.word(self.verdict()));
        let prose = [self.finding.statement().into(), verdict, self.finding.note];
        Section {
            heading: self.finding.id,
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
        let unit = rule.measure().and_then(|it| figures.unit(&it.formula));
        let unit = unit.unwrap_or_default();
        let measured = rule.measure().map(|_| {
            let prefix = rule.stand_in.as_ref().map_or("", |_| "stand-in: ");
            format!("{prefix}{}", measured(&judgement, unit))
        });
        Self {
            measured: measured.into_iter().collect(),
            needs: rule.test.as_ref().map(|test| needs(test, unit)),
            verdict: judgement.verdict,
        }
    }
}

fn measured(judgement: &Judgement, unit: Unit) -> String {
    let mut text = match &judgement.measured {
        Ok(estimate) => format!("{}, n={}", ranged(*estimate, unit), judgement.repeats),
        Err(reason) => return format!("not measured: {reason}"),
    };
    if judgement.repeats < MIN_REPEATS as usize {
        text += " (too few repeats)";
    }
    let picked = judgement.picked.iter();
    let picked = Vec::from_iter(picked.map(|sample| sample.key.without("case").to_string()));
    if !picked.is_empty() {
        text += &format!(", with {}", picked.join(" and "));
    }
    text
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
