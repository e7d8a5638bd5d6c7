//! TOML values as the text that templates get.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

/// A string, number or boolean, as the text that a template gets.
#[derive(Clone)]
pub struct Scalar(pub String);

/// One value, or a list of values to try in turn.
#[derive(Clone)]
pub struct Choices(pub Vec<String>);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let one = <[String; 1]>::try_from(Choices::deserialize(deserializer)?.0);
        let [text] = one.map_err(|_| de::Error::custom("expected one value, not a list"))?;
        Ok(Self(text))
    }
}

impl<'de> Deserialize<'de> for Choices {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ChoicesVisitor)
    }
}

struct ChoicesVisitor;

impl<'de> Visitor<'de> for ChoicesVisitor {
    type Value = Choices;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string, a number, a boolean, or a list of those")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Choices, E> {
        Ok(Choices(vec![text.to_owned()]))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Choices, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Choices, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: de::Error>(self, truth: bool) -> Result<Choices, E> {
        self.visit_str(&truth.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Choices, A::Error> {
        let mut values = Vec::new();
        while let Some(Scalar(value)) = list.next_element()? {
            if values.contains(&value) {
                return Err(de::Error::custom(format!("the list has {value} twice")));
            }
            values.push(value);
        }
        if values.is_empty() {
            return Err(de::Error::custom("the list is empty"));
        }
        Ok(Choices(values))
    }
}
