//! Brings the spellings that an application takes for one value to one form.

use unicode_normalization::UnicodeNormalization;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Normalize {
    Text,
    Digits,
    None,
}

impl Normalize {
    pub(super) fn apply(self, value: &str) -> String {
        match self {
            Self::Text if value.is_ascii() => value
                .chars()
                .filter(char::is_ascii_graphic)
                .map(|c| c.to_ascii_lowercase())
                .collect(),
            Self::Text => {
                // Decomposed, so that nothing invisible can keep a letter from its accent.
                let shown = value.nfkd().filter(|sign| !is_invisible(*sign));
                shown.flat_map(fold_case).nfkc().collect()
            }
            Self::Digits => value.nfkc().filter_map(digit).collect(),
            Self::None => value.into(),
        }
    }
}

/// By way of capitals, so that `ß`, `ẞ`, `ſ` and the final sigma meet their other forms.
pub(super) fn fold_case(sign: char) -> impl Iterator<Item = char> {
    sign.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// White space, controls, and Unicode's default ignorable code points, which collations skip.
fn is_invisible(sign: char) -> bool {
    sign.is_whitespace()
        || sign.is_control()
        || matches!(
            u32::from(sign),
            0xAD | 0x34F
                | 0x61C
                | 0x115F..=0x1160
                | 0x17B4..=0x17B5
                | 0x180B..=0x180F
                | 0x200B..=0x200F
                | 0x202A..=0x202E
                | 0x2060..=0x206F
                | 0xFE00..=0xFE0F
                | 0xFEFF
                | 0xFFF0..=0xFFF8
                | 0x1BCA0..=0x1BCA3
                | 0x1D173..=0x1D17A
                | 0xE0000..=0xE0FFF
        )
}

/// Phone libraries take the digits of any script. Unicode has each script's in a row from zero.
fn digit(sign: char) -> Option<char> {
    let row = ('\0'..=sign).rev().take(10).take_while(|earlier| earlier.is_numeric());
    char::from_digit(row.count().checked_sub(1)? as u32, 10)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tools::testing::seeded;

    #[test]
    fn spellings_meet_and_other_values_stay_apart() {
        for (way, expected, spellings) in [
            (Normalize::Text, "pat", &["PAT", " p a\tt\0", "ｐat", "ᴾat", "p\u{200b}at\u{a0}"][..]),
            (Normalize::Text, "josé", &["JOSÉ", "jose\u{301}", "jose\u{ad}\u{301}"]),
            (Normalize::Text, "strasse", &["Straße", "STRAẞE", "ſtrasse"]),
            (Normalize::Text, "οδοσ", &["ΟΔΟΣ", "οδος"]),
            (Normalize::Digits, "1209", &["+1 (2) 0-9", "１２０９", "١٢٠٩", "१२०९", "𝟙𝟚𝟘𝟡"]),
            (Normalize::None, " Pat", &[" Pat"]),
        ] {
            for spelling in spellings {
                assert_eq!(way.apply(spelling), expected, "{spelling}");
            }
        }
    }

    proptest! {
        #![proptest_config(seeded(2000))]
        #[test]
        fn what_an_application_does_to_a_name_keeps_its_count(name in r"[\p{Latin}\p{Cyrillic} ]{0,6}") {
            let expected = Normalize::Text.apply(&name);
            for changed in [name.to_lowercase(), name.to_uppercase(), name.nfkc().collect()] {
                prop_assert_eq!(&Normalize::Text.apply(&changed), &expected);
            }
        }
    }
}
