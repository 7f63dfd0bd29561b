//! Draws the leads as bars.

use std::fmt::Write;

const ROW: usize = 24;
const LABELS: f64 = 130.0;
const BARS: f64 = 460.0;

pub fn draw(leads: &[(&str, f64)]) -> String {
    let height = ROW * (leads.len() + 2) + 8;
    let scale = BARS / leads.iter().map(|(_, lead)| *lead).fold(1.0, f64::max);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="8" y="18" font-weight="bold">The best peer's time over loomlet's (above 1, loomlet is faster)</text>
"##
    );
    for (row, (name, lead)) in leads.iter().enumerate() {
        let (top, width) = (ROW * (row + 1) + 6, lead * scale);
        let (baseline, colour) = (top + 13, if *lead >= 1.0 { "#2b6cb0" } else { "#c05621" });
        _ = writeln!(
            svg,
            r#"<text x="{}" y="{baseline}" text-anchor="end">{name}</text>"#,
            LABELS - 8.0
        );
        _ = writeln!(
            svg,
            r#"<rect x="{LABELS}" y="{top}" width="{width:.0}" height="17" fill="{colour}"/>"#
        );
        _ = writeln!(
            svg,
            r#"<text x="{:.0}" y="{baseline}">{lead:.1}</text>"#,
            LABELS + width.max(scale) + 6.0
        );
    }
    let (level, bottom) = (LABELS + scale, height - ROW);
    _ = writeln!(
        svg,
        r##"<path d="M{level:.0} {ROW}V{bottom}" stroke="#000" stroke-dasharray="3"/>"##
    );
    svg + &format!(
        "<text x=\"{level:.0}\" y=\"{}\" text-anchor=\"middle\">1</text>\n</svg>\n",
        bottom + 16
    )
}
