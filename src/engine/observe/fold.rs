//! Printing a stack so that the user's frames stand out.
//!
//! Each of those gets a line. The library frames that it has called are folded into one line below it.

use std::fmt::{self, Display, Formatter};

/// The lines for `frames`, which are innermost first. A stack with no frame of the user's is not folded.
pub(crate) fn fold(frames: &[String]) -> Vec<String> {
    let (mut lines, mut run_start) = (Vec::new(), 0);
    for (index, frame) in frames.iter().enumerate().filter(|(_, frame)| library_of(frame).is_none())
    {
        lines.push(frame.clone());
        if let run @ [.., called] = &frames[run_start..index] {
            lines.push(format!("  calls {} ({})", split(called).0, Summary(run)));
        }
        run_start = index + 1;
    }
    match &frames[run_start..] {
        all if lines.is_empty() => lines.extend_from_slice(all),
        [] => {}
        outermost => lines.push(format!("({})", Summary(outermost))),
    }
    lines
}

/// How many frames there are, and of which libraries.
struct Summary<'a>(&'a [String]);

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut libraries = Vec::new();
        for library in self.0.iter().rev().filter_map(|frame| library_of(frame)) {
            if !libraries.contains(&library) {
                libraries.push(library);
            }
        }
        let plural = if self.0.len() == 1 { "" } else { "s" };
        write!(f, "{} frame{plural} in {}", self.0.len(), libraries.join(", "))
    }
}

/// A frame's function, and its file and line if they are known.
fn split(frame: &str) -> (&str, Option<&str>) {
    frame.split_once(" at ").map_or((frame, None), |(function, place)| (function, Some(place)))
}

/// The library that a frame is in, or `None` if it is the user's.
fn library_of(frame: &str) -> Option<&str> {
    let (function, Some(place)) = split(frame) else { return library_by_name(frame) };
    let below_own_folder = place.strip_prefix(env!("CARGO_MANIFEST_DIR"));
    let parts: Vec<_> = below_own_folder.unwrap_or(place).split(['/', '\\']).collect();
    if below_own_folder.is_some() && parts.starts_with(&["", "src"]) {
        return Some("loomlet");
    }
    let by_folder = (0..parts.len()).find_map(|start| match parts[start..] {
        ["rustc", _, "library", ..] | ["rustlib", "src", ..] | ["rust", "deps", ..] => Some("std"),
        ["registry", "src", _, package, ..] | ["vendor", package, "src", ..] => {
            let version =
                package.match_indices('-').find(|&(dash, _)| is_version(&package[dash + 1..]));
            Some(version.map_or(package, |(dash, _)| &package[..dash]))
        }
        ["git", "checkouts", repository, ..] => Some(repository.rsplit_once('-')?.0),
        _ => None,
    });
    by_folder.or_else(|| (!place.contains(".rs:") && !function.contains("::")).then_some("C"))
}

fn is_version(text: &str) -> bool {
    text.split_once('.').is_some_and(|(major, _)| major.parse::<u64>().is_ok())
}

/// With no file to go by, only the libraries that every program has can be told from the user's code.
fn library_by_name(function: &str) -> Option<&'static str> {
    match function.trim_start_matches(['<', '&']).split_once("::") {
        Some(("std" | "core" | "alloc", _)) => Some("std"),
        Some(("loomlet", _)) => Some("loomlet"),
        Some(_) => None,
        None => Some("C"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(frames: &[&str]) -> Vec<String> {
        fold(&frames.iter().map(|frame| frame.to_string()).collect::<Vec<_>>())
    }

    #[test]
    fn library_frames_go_below_the_users_frame_that_called_them() {
        let lines = folded(&[
            "syscall at ./misc/syscall.S:38",
            "read at /rustc/0123/library/std/src/io/mod.rs:1",
            "parse at /home/u/.cargo/registry/src/index-12/md-5-0.10.6-rc.1/src/lib.rs:2",
            r"ureq::get at C:\u\.cargo\git\checkouts\ureq-0a1b\c2d3\src\lib.rs:3",
            "shop::fetch at /shop/src/fetch.rs:4",
            "shop::serve at /shop/src/vendor/orders.rs:5",
            "route at /shop/vendor/axum/src/lib.rs:6",
        ]);
        let expected = [
            "shop::fetch at /shop/src/fetch.rs:4",
            "  calls ureq::get (4 frames in ureq, md-5, std, C)",
            "shop::serve at /shop/src/vendor/orders.rs:5",
            "(1 frame in axum)",
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    fn without_files_frames_are_known_by_name() {
        let lines = folded(&["loomlet::time::sleep", "<shop::Db as std::io::Read>::read"]);
        assert_eq!(lines[1], "  calls loomlet::time::sleep (1 frame in loomlet)");
        assert_eq!(folded(&["0x12", "0x34"]), ["0x12", "0x34"]);
    }
}
