//! Figures, their medians, and the tables and JSON that show them.

use std::fmt::Write;

use serde::Serialize;
use serde_json::{Value, json};

use crate::subject::Subject;

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    match samples.len() {
        0 => f64::NAN,
        count => samples[(count - 1) / 2].midpoint(samples[count / 2]),
    }
}

struct Figure {
    work: &'static str,
    value: f64,
    target: Option<Target>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
enum Target {
    /// The highest ratio to the built-in that meets it.
    Ratio(f64),
    /// The highest figure of ours that meets it.
    Limit(f64),
}

impl Target {
    fn verdict(self, ours: f64, ratio: f64) -> String {
        let (most, unit, value) = match self {
            Self::Ratio(most) => (most, "×", ratio),
            Self::Limit(most) => (most, "", ours),
        };
        match value {
            _ if value.is_nan() => format!("≤ {most}{unit}"),
            _ if value <= most => format!("≤ {most}{unit}, met"),
            _ => format!("≤ {most}{unit}, MISSED"),
        }
    }
}

/// What one run measured, in order.
#[derive(Default)]
pub struct Figures(Vec<Figure>);

impl Figures {
    pub fn add(&mut self, work: &'static str, value: f64) {
        self.push(work, value, None);
    }

    /// Ours should be at most `ratio` times the built-in's.
    pub fn add_with_ratio(&mut self, work: &'static str, value: f64, ratio: f64) {
        self.push(work, value, Some(Target::Ratio(ratio)));
    }

    /// Ours should be at most `limit`, whatever the built-in's is.
    pub fn add_with_limit(&mut self, work: &'static str, value: f64, limit: f64) {
        self.push(work, value, Some(Target::Limit(limit)));
    }

    fn push(&mut self, work: &'static str, value: f64, target: Option<Target>) {
        eprintln!("  {work}: {}", number(value));
        self.0.push(Figure {
            work,
            value,
            target,
        });
    }

    pub fn json(&self) -> Value {
        self.0
            .iter()
            .map(|figure| (figure.work, figure.value))
            .collect()
    }
}

#[derive(Default)]
pub struct Comparison {
    ours: Vec<Figures>,
    built_in: Vec<Figures>,
}

struct Row<'a> {
    figure: &'a Figure,
    samples: [Vec<f64>; 2],
    medians: [f64; 2],
    ratio: f64,
}

impl Comparison {
    pub fn add(&mut self, subject: Subject, figures: Figures) {
        match subject {
            Subject::Ours => self.ours.push(figures),
            Subject::BuiltIn => self.built_in.push(figures),
        }
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.ours
            .iter()
            .take(1)
            .flat_map(|run| run.0.iter().enumerate())
            .map(|(at, figure)| {
                let samples = [&self.ours, &self.built_in]
                    .map(|runs| runs.iter().map(|run| run.0[at].value).collect::<Vec<_>>());
                let medians = samples.clone().map(median);
                Row {
                    figure,
                    samples,
                    medians,
                    ratio: medians[0] / medians[1],
                }
            })
    }

    pub fn table(&self) -> String {
        let mut table =
            "| Work | Ours | Built-in | Ratio | Target |\n|---|---|---|---|---|\n".to_owned();
        for Row {
            figure,
            medians,
            ratio,
            ..
        } in self.rows()
        {
            let verdict = |target: Target| target.verdict(medians[0], ratio);
            let target = figure.target.map(verdict).unwrap_or_default();
            let [ours, built_in] = medians.map(number);
            let ratio = if ratio.is_finite() {
                format!("{ratio:.3}")
            } else {
                String::new()
            };
            let _ = writeln!(
                table,
                "| {} | {ours} | {built_in} | {ratio} | {target} |",
                figure.work
            );
        }
        table
    }

    pub fn json(&self) -> Value {
        let row = |row: Row<'_>| {
            json!({
                "work": row.figure.work,
                "ours": row.medians[0],
                "builtIn": row.medians[1],
                "ratio": row.ratio,
                "target": row.figure.target,
                "samples": { "ours": row.samples[0], "builtIn": row.samples[1] },
            })
        };
        self.rows().map(row).collect()
    }
}

/// The same figures under several conditions, side by side.
pub fn columns(columns: &[(&str, &Figures)]) -> String {
    let titles: Vec<_> = columns.iter().map(|(title, _)| *title).collect();
    let mut table = format!(
        "| Work | {} |\n|---|{}\n",
        titles.join(" | "),
        "---|".repeat(titles.len())
    );
    for (at, figure) in columns
        .iter()
        .take(1)
        .flat_map(|(_, first)| first.0.iter().enumerate())
    {
        let values: Vec<_> = columns
            .iter()
            .map(|(_, it)| number(it.0[at].value))
            .collect();
        let _ = writeln!(table, "| {} | {} |", figure.work, values.join(" | "));
    }
    table
}

/// Empty for a figure that was not measured.
fn number(value: f64) -> String {
    if value.is_nan() {
        return String::new();
    }
    let decimals = if value.fract() == 0.0 || value >= 100.0 {
        0
    } else if value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratio_of_medians_is_judged_against_the_target() {
        let mut comparison = Comparison::default();
        for (ours, built_in) in [(1.0, 4.0), (9.0, 4.0), (2.0, 1.0)] {
            for (subject, value) in [(Subject::Ours, ours), (Subject::BuiltIn, built_in)] {
                let mut figures = Figures::default();
                figures.add_with_ratio("loose", value, 0.5);
                figures.add_with_ratio("strict", value, 0.33);
                figures.add_with_limit("absolute", value, 1.0);
                comparison.add(subject, figures);
            }
        }
        let table = comparison.table();
        assert!(
            table.contains("| loose | 2 | 4 | 0.500 | ≤ 0.5×, met |"),
            "{table}"
        );
        assert!(
            table.contains("| strict | 2 | 4 | 0.500 | ≤ 0.33×, MISSED |"),
            "{table}"
        );
        assert!(
            table.contains("| absolute | 2 | 4 | 0.500 | ≤ 1, MISSED |"),
            "{table}"
        );
    }
}
