//! The size that a quantity such as `1Gi` stands for.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// In whole units, rounded up as Kubernetes does. `None` if it is no quantity.
pub(crate) fn size_of(quantity: &Quantity) -> Option<u128> {
    let text = quantity.0.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let (base, power): (f64, i32) = match &text[number.len()..] {
        "" => (1.0, 0),
        "m" => (1e3, -1),
        suffix => {
            let decimal = ["k", "M", "G", "T", "P", "E"]
                .iter()
                .zip(1..)
                .map(|(name, power)| (name, 1e3, power));
            let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
                .iter()
                .zip(1..)
                .map(|(name, power)| (name, 1024.0, power));
            let (_, base, power) = decimal.chain(binary).find(|(name, ..)| **name == suffix)?;
            (base, power)
        }
    };
    // A product such as 1.1 × 1000 comes out slightly too large, and must not be rounded up for that.
    let size = number.parse::<f64>().ok()? * base.powi(power);
    Some((size - size * 1e-15).ceil() as u128)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_size() {
        let size = |text: &str| size_of(&Quantity(text.into()));
        for (text, expected) in [
            ("1Gi", 1 << 30),
            ("1024Mi", 1 << 30),
            ("1.1G", 1_100_000_000),
            ("1e3", 1000),
            ("1500m", 2),
            ("0", 0),
        ] {
            assert_eq!(size(text), Some(expected), "{text}");
        }
        assert_eq!(size("1GB"), None);
    }
}
