//! Draws panels of horizontal bars, each panel on a scale of its own.

use std::fmt::Write;

const ROW: usize = 24;
const BARS_START: f64 = 170.0;
const BARS_WIDTH: f64 = 410.0;

pub struct Panel {
    pub title: &'static str,
    pub decimals: usize,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub label: &'static str,
    pub value: f64,
    colour: &'static str,
}

impl Bar {
    /// A result without the policy that the panel is about.
    pub fn without(label: &'static str, value: f64) -> Self {
        Self { label, value, colour: "#a0aec0" }
    }

    pub fn with(label: &'static str, value: f64) -> Self {
        Self { label, value, colour: "#2b6cb0" }
    }
}

pub fn draw(panels: &[Panel]) -> String {
    let (mut shapes, mut y) = (String::new(), 0);
    for Panel { title, decimals, bars } in panels {
        y += ROW;
        _ = writeln!(shapes, r#"<text x="8" y="{y}" font-weight="bold">{title}</text>"#);
        let longest = bars.iter().map(|bar| bar.value).fold(0.0, f64::max);
        for Bar { label, value, colour } in bars {
            y += ROW;
            let (top, width) = (y - 13, (BARS_WIDTH * value / longest).max(1.0));
            let (label_x, value_x) = (BARS_START - 8.0, BARS_START + width + 6.0);
            _ = writeln!(
                shapes,
                r#"<text x="{label_x}" y="{y}" text-anchor="end">{label}</text>
<rect x="{BARS_START}" y="{top}" width="{width:.0}" height="17" fill="{colour}"/>
<text x="{value_x:.0}" y="{y}">{value:.decimals$}</text>"#
            );
        }
        y += ROW / 2;
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{y}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
{shapes}</svg>
"##
    )
}
