//! A dump for programs to read.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter, Write, from_fn};
use std::time::{Duration, SystemTime};

use super::dump::{ThreadDump, ThreadInfo};

impl ThreadDump {
    /// The dump as one JSON object; `docs/diagnostics.md` lists its fields. Each distinct stack is
    /// written once, and threads refer to it by index.
    #[doc(alias = "dumpThreads")]
    pub fn to_json(&self) -> String {
        let (mut stacks, mut index_of) = (Vec::new(), HashMap::new());
        for thread in &self.threads {
            index_of.entry(thread.stack.as_ptr()).or_insert_with(|| {
                stacks.push(&thread.stack);
                stacks.len() - 1
            });
        }
        format!(
            r#"{{"process_id":{},"time":{:?},"version":{},"unstarted":{},"deadlocks":{},"stacks":{},"threads":{}}}"#,
            std::process::id(),
            self.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            string(env!("CARGO_PKG_VERSION")),
            self.unstarted,
            array(self.deadlocks.iter().map(|cycle| array(cycle.iter()))),
            array(stacks.iter().map(|stack| array(stack.iter().map(string)))),
            array(self.threads.iter().map(|it| Thread(it, index_of[&it.stack.as_ptr()]))),
        )
    }
}

/// A thread and the index of its stack, on a line of their own.
struct Thread<'a>(&'a ThreadInfo, usize);

impl Display for Thread<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(thread, stack) = self;
        let scope = thread.scope.map(|id| {
            let (name, owner) = (thread.scope_name.as_ref().map(string), thread.owner);
            format!(r#"{{"id":{id},"name":{},"owner":{}}}"#, or_null(name), or_null(owner))
        });
        let millis = |time: Duration| format!("{:?}", time.as_micros() as f64 / 1e3);
        let wait = thread.wait.map(|wait| {
            format!(
                r#"{{"kind":"{}","on":{},"elapsed_ms":{},"remaining_ms":{}}}"#,
                wait.kind,
                or_null(wait.on),
                millis(wait.elapsed),
                or_null(wait.remaining.map(millis)),
            )
        });
        f.write_char('\n')?;
        write!(
            f,
            r#"{{"id":{},"name":{},"virtual":{},"site":{},"state":"{}","carrier":{},"scope":{},"wait":{},"stack":{stack}}}"#,
            thread.id,
            or_null(thread.name.as_ref().map(string)),
            thread.site.is_some(),
            or_null(thread.site.map(string)),
            thread.state(),
            or_null(thread.carrier),
            or_null(scope),
            or_null(wait),
        )
    }
}

fn string(text: impl Display) -> impl Display {
    from_fn(move |f| {
        f.write_char('"')?;
        text.to_string().chars().try_for_each(|char| match char {
            '"' | '\\' => write!(f, "\\{char}"),
            _ if char.is_control() => write!(f, "\\u{:04x}", u32::from(char)),
            _ => f.write_char(char),
        })?;
        f.write_char('"')
    })
}

fn or_null(value: Option<impl Display>) -> impl Display {
    from_fn(move |f| match &value {
        Some(value) => value.fmt(f),
        None => f.write_str("null"),
    })
}

fn array(items: impl Iterator<Item: Display> + Clone) -> impl Display {
    from_fn(move |f| {
        f.write_char('[')?;
        for (index, item) in items.clone().enumerate() {
            write!(f, "{}{item}", if index == 0 { "" } else { "," })?;
        }
        f.write_char(']')
    })
}
