//! Quantities of resources, such as `500m` and `1Gi`.

use serde_json::Value;

/// Each suffix, with its worth in thousandths.
const SUFFIXES: [(&str, f64); 15] = [
    ("n", 1e-6),
    ("u", 1e-3),
    ("m", 1.0),
    ("k", 1e6),
    ("M", 1e9),
    ("G", 1e12),
    ("T", 1e15),
    ("P", 1e18),
    ("E", 1e21),
    ("Ki", 1e3 * (1u64 << 10) as f64),
    ("Mi", 1e3 * (1u64 << 20) as f64),
    ("Gi", 1e3 * (1u64 << 30) as f64),
    ("Ti", 1e3 * (1u64 << 40) as f64),
    ("Pi", 1e3 * (1u64 << 50) as f64),
    ("Ei", 1e3 * (1u64 << 60) as f64),
];

/// The amount in thousandths, which is the precision of a container's resources.
pub fn parse(quantity: &Value) -> Option<i128> {
    let thousandths = match quantity {
        Value::String(text) => {
            let mut suffixes = SUFFIXES.into_iter();
            let split =
                suffixes.find_map(|(suffix, worth)| Some((text.strip_suffix(suffix)?, worth)));
            let (number, worth) = split.unwrap_or((text, 1e3));
            number.parse::<f64>().ok()? * worth
        }
        number => number.as_f64()? * 1e3,
    };
    Some(thousandths.round() as i128)
}
