//! The arithmetic of rules and figures, such as `goodput[a] / max(goodput[b|c]) > 1.05`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Filter;
use crate::units;

/// The longest formula, which bounds the parser's recursion.
const MAX_BYTES: usize = 1000;

#[derive(Clone, Debug)]
pub enum Formula {
    Number(f64),
    Reading(Reading),
    Operation(Box<Formula>, Operator, Box<Formula>),
}

#[derive(Clone, Debug)]
pub struct Reading {
    pub name: String,
    pub filter: Filter,
    pub pick: Option<Pick>,
}

#[derive(Clone, Copy, Debug)]
pub enum Pick {
    Max,
    Min,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// A formula, and the bounds between which it has to lie.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Test {
    pub formula: Formula,
    pub above: Option<f64>,
    pub below: Option<f64>,
    pub text: String,
}

/// A formula that is shown and not judged: a [`Test`] without bounds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct StandIn(pub Test);

impl Formula {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(text.len() <= MAX_BYTES, "it is over {MAX_BYTES} bytes");
        let mut rest = Parser(text);
        let formula = rest.sum()?;
        ensure!(rest.0.trim().is_empty(), rest.expected("+, -, * or /"));
        Ok(formula)
    }

    pub fn readings(&self) -> Vec<&Reading> {
        match self {
            Self::Number(_) => Vec::new(),
            Self::Reading(reading) => vec![reading],
            Self::Operation(left, _, right) => [left.readings(), right.readings()].concat(),
        }
    }

    /// `None` if a reading has no value, or for zero over zero.
    pub fn value(&self, read: &impl Fn(&Reading) -> Option<f64>) -> Option<f64> {
        let value = match self {
            Self::Number(number) => *number,
            Self::Reading(reading) => read(reading)?,
            Self::Operation(left, operator, right) => {
                let (left, right) = (left.value(read)?, right.value(read)?);
                match operator {
                    Operator::Add => left + right,
                    Operator::Subtract => left - right,
                    Operator::Multiply => left * right,
                    Operator::Divide => left / right,
                }
            }
        };
        (!value.is_nan()).then_some(value)
    }
}

impl Test {
    pub fn passes(&self, value: f64) -> bool {
        self.above.is_none_or(|low| value > low) && self.below.is_none_or(|high| value < high)
    }

    fn parse(text: &str) -> Result<Self> {
        ensure!(
            !text.contains("<=") && !text.contains(">="),
            "write < or >, without ="
        );
        let bound = |text: &str| number(text.trim()).map(Some);
        let signs: Vec<&str> = text.matches(['<', '>']).collect();
        let parts: Vec<&str> = text.split(['<', '>']).collect();
        let (above, formula, below) = match (&signs[..], &parts[..]) {
            ([">"], [formula, low]) => (bound(low)?, formula, None),
            (["<"], [formula, high]) => (None, formula, bound(high)?),
            (["<", "<"], [low, formula, high]) => (bound(low)?, formula, bound(high)?),
            _ => bail!("write FORMULA > NUMBER, FORMULA < NUMBER or NUMBER < FORMULA < NUMBER"),
        };
        let formula = Formula::parse(formula)?;
        ensure!(!formula.readings().is_empty(), "it reads no figure");
        let is_empty = above.zip(below).is_some_and(|(low, high)| low >= high);
        ensure!(!is_empty, "no number lies between its bounds");
        Ok(Self {
            formula,
            above,
            below,
            text: text.into(),
        })
    }
}

impl TryFrom<String> for Test {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).map_err(|error| format!("in the test: {error:#}"))
    }
}

impl From<Test> for String {
    fn from(test: Test) -> Self {
        test.text
    }
}

impl TryFrom<String> for StandIn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let formula = Formula::parse(&text).map_err(|error| format!("in stand_in: {error:#}"))?;
        if formula.readings().is_empty() {
            return Err("in stand_in: it reads no figure".into());
        }
        Ok(Self(Test {
            formula,
            above: None,
            below: None,
            text,
        }))
    }
}

impl From<StandIn> for String {
    fn from(stand_in: StandIn) -> Self {
        stand_in.0.text
    }
}

/// The text that is still to be read.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn sum(&mut self) -> Result<Formula> {
        let signs = [('+', Operator::Add), ('-', Operator::Subtract)];
        self.chain(signs, Self::product)
    }

    fn product(&mut self) -> Result<Formula> {
        let signs = [('*', Operator::Multiply), ('/', Operator::Divide)];
        self.chain(signs, Self::operand)
    }

    fn chain(
        &mut self,
        signs: [(char, Operator); 2],
        operand: fn(&mut Self) -> Result<Formula>,
    ) -> Result<Formula> {
        let mut left = operand(self)?;
        while let Some((_, operator)) = signs.into_iter().find(|(sign, _)| self.take(*sign)) {
            left = Formula::Operation(left.into(), operator, operand(self)?.into());
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Formula> {
        if self.take('(') {
            let inner = self.sum()?;
            ensure!(self.take(')'), self.expected("`)`"));
            return Ok(inner);
        }
        let word = self.word()?;
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            return number(word).map(Formula::Number);
        }
        if !self.take('(') {
            return self.reading(word, None);
        }
        let pick = match word {
            "max" => Pick::Max,
            "min" => Pick::Min,
            _ => bail!("{word}() is neither max() nor min()"),
        };
        let name = self.word()?;
        let reading = self.reading(name, Some(pick))?;
        ensure!(self.take(')'), self.expected("`)` after one figure"));
        Ok(reading)
    }

    fn reading(&mut self, name: &str, pick: Option<Pick>) -> Result<Formula> {
        let mut selection = "";
        if self.take('[') {
            (selection, self.0) = self.0.split_once(']').context("a `[` is not closed")?;
        }
        Ok(Formula::Reading(Reading {
            name: name.into(),
            filter: selection.to_owned().try_into()?,
            pick,
        }))
    }

    fn word(&mut self) -> Result<&'a str> {
        let text = self.0.trim_start();
        let end = text.find(|c: char| !c.is_alphanumeric() && !"_.%".contains(c));
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        ensure!(!word.is_empty(), self.expected("a figure or a number"));
        self.0 = rest;
        Ok(word)
    }

    fn take(&mut self, sign: char) -> bool {
        let rest = self.0.trim_start().strip_prefix(sign);
        self.0 = rest.unwrap_or(self.0);
        rest.is_some()
    }

    fn expected(&self, what: &str) -> String {
        match self.0.trim() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} at {rest:?}"),
        }
    }
}

fn number(text: &str) -> Result<f64> {
    let plain = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
    ensure!(
        !text.ends_with('M'),
        "{text:?} is ambiguous: write e6 for millions, or m for minutes"
    );
    plain(text)
        .or_else(|| Some(plain(text.strip_suffix('%')?)? / 100.0))
        .or_else(|| Some(units::parse_duration(text).ok()?.as_secs_f64()))
        .ok_or_else(|| anyhow!("{text:?} is not a number such as 1.05, 60% or 3ms"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_has_the_usual_precedence_and_numbers_have_units() {
        let read = |reading: &Reading| Some(reading.name.len() as f64);
        for (text, value) in [
            ("1 + 2 * 3", Some(7.0)),
            ("(1+2)*3", Some(9.0)),
            ("8 / 4 / 2 - 1 - 1", Some(-1.0)),
            ("50% * four[a-b, rate=2x] + 250ms", Some(2.25)),
            ("max( ab[x|y] ) / 1e3", Some(0.002)),
            ("0 / 0", None),
        ] {
            assert_eq!(Formula::parse(text).unwrap().value(&read), value, "{text}");
        }
    }
}
