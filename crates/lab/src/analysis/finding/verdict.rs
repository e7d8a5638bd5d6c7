//! The verdicts, and how those of rules add up to a finding's.
//!
//! A finding is decided only if no outcome of its undecided rules could change its verdict.

use super::Finding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Holds,
    /// Only of a claim, and never of one rule.
    PartlyHolds,
    DoesNotHold,
    Undecided,
    NotMeasurable,
}

impl Verdict {
    /// The verdict of two runs of a study together.
    pub fn joint(self, other: Self) -> Self {
        if self == other { self } else { Self::Undecided }
    }
}

impl Finding {
    /// `of_rules` has a verdict for each rule, in order.
    pub fn verdict(&self, of_rules: &[Verdict]) -> Verdict {
        use Verdict::*;
        let any = |verdict| of_rules.contains(&verdict);
        let any_main = |verdict| {
            let mut rules = self.rules.iter().zip(of_rules);
            rules.any(|(rule, own)| !rule.side && *own == verdict)
        };
        let fails = match self.question {
            Some(_) => any(DoesNotHold),
            None => any_main(DoesNotHold) && !any_main(Holds) && !any_main(Undecided),
        };
        if fails {
            DoesNotHold
        } else if any_main(Holds) && any(DoesNotHold) {
            PartlyHolds
        } else if any(Undecided) {
            Undecided
        } else if any(Holds) {
            Holds
        } else {
            NotMeasurable
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    fn verdict_of(kind: &str, main: &[Verdict], side: &[Verdict]) -> Verdict {
        let rules =
            "{ name = '' },".repeat(main.len()) + &"{ name = '', side = true },".repeat(side.len());
        let text = format!("id = 'a'\n{kind} = ''\nrules = [{rules}]");
        let finding: Finding = toml::from_str(&text).unwrap();
        finding.verdict(&[main, side].concat())
    }

    #[test]
    fn a_claim_is_decided_once_no_undecided_rule_could_change_it() {
        let cases: [(&[_], &[_], _); 12] = [
            (&[Holds, NotMeasurable], &[Holds], Holds),
            (&[Holds], &[DoesNotHold], PartlyHolds),
            (&[Holds, DoesNotHold], &[], PartlyHolds),
            (&[Holds, DoesNotHold, Undecided], &[], PartlyHolds),
            (&[DoesNotHold, NotMeasurable], &[], DoesNotHold),
            (&[DoesNotHold], &[Holds], DoesNotHold),
            (&[DoesNotHold], &[Undecided], DoesNotHold),
            (&[DoesNotHold, Undecided], &[Holds], Undecided),
            (&[Holds, Undecided], &[], Undecided),
            (&[Holds], &[Undecided], Undecided),
            (&[Undecided], &[DoesNotHold], Undecided),
            (&[NotMeasurable], &[], NotMeasurable),
        ];
        for (main, side, expected) in cases {
            let verdict = verdict_of("claim", main, side);
            assert_eq!(verdict, expected, "{main:?} beside {side:?}");
        }
    }

    #[test]
    fn one_rule_that_fails_answers_a_question() {
        for other in [Holds, Undecided] {
            let answer = verdict_of("question", &[other, DoesNotHold], &[]);
            assert_eq!(answer, DoesNotHold);
        }
    }
}
