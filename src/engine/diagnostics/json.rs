//! A dump for programs to read.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::dump::{ThreadDump, ThreadInfo};

impl ThreadDump {
    /// The dump as one JSON object; `docs/diagnostics.md` lists its fields. Each distinct stack is
    /// written once, and threads refer to it by index.
    #[doc(alias = "dumpThreads")]
    pub fn to_json(&self) -> String {
        let (mut stacks, mut index_of) = (Vec::new(), HashMap::new());
        let mut threads = String::new();
        // One at a time: a tree of values for them all would take kilobytes a thread.
        for thread in &self.threads {
            let stack = *index_of.entry(thread.stack.as_ptr()).or_insert_with(|| {
                stacks.push(&thread.stack[..]);
                stacks.len() - 1
            });
            threads += if threads.is_empty() { "\n" } else { ",\n" };
            threads += &describe(thread, stack).to_string();
        }
        format!(
            r#"{{"process_id":{},"time":{},"version":{},"unstarted":{},"deadlocks":{},"stacks":{},"threads":[{threads}]}}"#,
            std::process::id(),
            self.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            json!(env!("CARGO_PKG_VERSION")),
            self.unstarted,
            json!(self.deadlocks),
            json!(stacks),
        )
    }
}

fn describe(thread: &ThreadInfo, stack: usize) -> Value {
    let millis = |time: Duration| time.as_micros() as f64 / 1e3;
    json!({
        "id": thread.id,
        "name": thread.name.as_deref(),
        "virtual": thread.site.is_some(),
        "site": thread.site.map(ToString::to_string),
        "state": thread.state(),
        "carrier": thread.carrier,
        "scope": thread.scope.map(|id| json!({ "id": id, "name": thread.scope_name.as_deref(), "owner": thread.owner })),
        "wait": thread.wait.map(|wait| json!({
            "kind": wait.kind.to_string(),
            "on": wait.on,
            "elapsed_ms": millis(wait.elapsed),
            "remaining_ms": wait.remaining.map(millis),
        })),
        "stack": stack,
    })
}
