//! Numbers and tables as text.

/// To three significant digits, and at most four decimals.
pub(crate) fn number(value: f64) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

pub(crate) fn count(size: u32) -> String {
    if size < 1000 {
        size.to_string()
    } else {
        format!("{},{:03}", count(size / 1000), size % 1000)
    }
}

/// Nothing, if there are no rows.
pub(crate) fn table(head: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut lines = vec![head.iter().map(ToString::to_string).collect::<Vec<_>>()];
    lines.extend(rows);
    if lines.len() == 1 {
        return String::new();
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..head.len()).filter_map(width).collect();
    lines.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
    let line = |cells: &Vec<String>| {
        let cells = cells.iter().zip(&widths).map(|(cell, width)| format!(" {cell:width$} |"));
        format!("|{}\n", cells.collect::<String>())
    };
    format!("\n{}", lines.iter().map(line).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_three_digits_and_counts_have_commas() {
        assert_eq!([287.4, 0.9, 0.01234, 0.0].map(number), ["287", "0.900", "0.0123", "0"]);
        assert_eq!([999, 2_000, 1_020_003].map(count), ["999", "2,000", "1,020,003"]);
    }
}
