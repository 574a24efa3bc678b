//! Making the calls of the memory tools, which need nothing but the store.

use crate::error::Error;
use crate::journal::memory::{self, Address, Change, Entry, Written};
use crate::journal::reader::JournalReader;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::value::Value;
use crate::machine::definition::memory::{Operation, SPACE};
use crate::machine::definition::program::Binding;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::CallResult;
use crate::machine::step::jobs::call::Call;
use crate::runtime::host::CallRequest;
use crate::runtime::shared::Shared;

const LARGEST_VALUE: usize = 64 << 10;
const LISTED: usize = 50;

/// Says what a call asks of memory, if it is one of those tools'.
pub fn operation_of(shared: &Shared, request: &CallRequest) -> Option<Operation> {
    let tool = request.tool(&shared.catalog.registry)?;
    if let Binding::Memory(operation) = tool.binding { Some(operation) } else { None }
}

pub async fn call(journal: &JournalReader, run: &Path, call: &Call, operation: Operation) -> CallResult {
    if let Err(why) = check(&call.input) {
        return Failure::permanent(code::INVALID_INPUT, why).into();
    }
    let (space, key) = (call.input.field(SPACE).to_text(), call.input.field("key").to_text());
    let address = Address::new(&space, &key);
    let result = match operation {
        Operation::Get => memory::get(journal, &address).await.map(|entry| CallResult::Output(show(&key, entry))),
        Operation::List => list(journal, &space, &call.input).await.map(CallResult::Output),
        Operation::Put => write(journal, run, call, address, call.input.get("value")).await,
        Operation::Delete => write(journal, run, call, address, None).await,
    };
    result.unwrap_or_else(|error| {
        Failure::new(code::TOOL_FAILED, format_args!("memory is not available: {error}")).into()
    })
}

fn check(input: &Value) -> Result<(), String> {
    let has_control = |field: &&str| input.field(field).as_str().is_some_and(|text| text.contains(char::is_control));
    if let Some(field) = ["key", "prefix", "after"].into_iter().find(has_control) {
        return Err(format!("`{field}` must be printable text"));
    }
    if !input.field("value").is_lighter_than(LARGEST_VALUE) {
        return Err(format!("`value` is larger than the limit of {} KiB", LARGEST_VALUE >> 10));
    }
    Ok(())
}

fn show(key: &str, entry: Option<Entry>) -> Value {
    let (value, version) = entry.map(|entry| (entry.value, entry.version)).unwrap_or_default();
    Value::map([("key", key.into()), ("value", value), ("version", version.into())])
}

async fn list(journal: &JournalReader, space: &str, input: &Value) -> Result<Value, Error> {
    let (prefix, after) = (input.field("prefix").as_str().unwrap_or_default(), input.field("after").as_str());
    let mut entries = memory::list(journal, space, prefix, after, LISTED + 1).await?;
    let next = entries.get(LISTED).map(|_| Value::from(&*entries[LISTED - 1].0));
    entries.truncate(LISTED);
    let entries = Value::list(entries.into_iter().map(|(key, entry)| show(&key, Some(entry))));
    Ok(Value::map([("entries", entries)].into_iter().chain(next.map(|next| ("next", next)))))
}

async fn write(
    journal: &JournalReader,
    run: &Path,
    call: &Call,
    address: Address,
    value: Option<&Value>,
) -> Result<CallResult, Error> {
    let key = call.input.field("key").to_text();
    // JSON Schema counts 2.0 as an integer.
    let expected = call.input.field("version").as_number().and_then(serde_json::Number::as_f64).unwrap_or(0.0) as u64;
    let labels = call.tree.field("labels").as_map().into_iter().flatten();
    let labels = labels.map(|(name, value)| (name.clone(), value.to_text())).collect();
    Ok(match memory::write(journal, Change { address, value, expected, call: (run, call.job), labels }).await? {
        Written::Done(version) => CallResult::Output(Value::map([("key", key.into()), ("version", version.into())])),
        Written::Conflict(entry) => {
            let current = show(&key, entry);
            let why = format!(
                "nothing was written, because `{key}` is at version {}, not {expected}: take its current value into \
                 account, and call again with that version",
                current.field("version")
            );
            Failure::permanent(code::TOOL_FAILED, why).with("reason", "conflict").with("current", current).into()
        }
    })
}
