//! Messages in the shape of the AI SDK's `ModelMessage`.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{self, value::SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Json;

use super::value::Value;

/// One turn of a conversation. Each role has its own type of part, so a part in the wrong role cannot be built or read.
///
/// ```
/// use dormouse::model::{Data, Message, UserPart};
///
/// let message = Message::user(vec![
///     UserPart::Text { text: "What is this?".into() },
///     UserPart::Image { image: Data::Bytes(vec![1, 2, 3]), media_type: Some("image/png".into()) },
/// ]);
/// assert_eq!(serde_json::to_value(&message).unwrap()["content"][1]["image"], "AQID");
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "role", rename_all = "lowercase", expecting = "a message with a `role` and a `content`")]
#[non_exhaustive]
pub enum Message {
    /// Instructions.
    System {
        /// Their text.
        content: String,
    },
    /// What a person or a program says to the model.
    User {
        /// Text, or text, image and file parts.
        content: Content<UserPart>,
    },
    /// What the model said.
    Assistant {
        /// Text, or text, reasoning, file, tool-call and tool-result parts.
        content: Content<AssistantPart>,
    },
    /// The results of the calls in the turn before.
    Tool {
        /// One part for each call.
        content: Vec<ToolPart>,
    },
}

impl Message {
    /// A `system` message.
    pub fn system(text: impl Into<String>) -> Self {
        Self::System { content: text.into() }
    }

    /// A `user` message, from text or from parts.
    pub fn user(content: impl Into<Content<UserPart>>) -> Self {
        Self::User { content: content.into() }
    }

    /// An `assistant` message, from text or from parts.
    pub fn assistant(content: impl Into<Content<AssistantPart>>) -> Self {
        Self::Assistant { content: content.into() }
    }

    /// A `tool` message.
    pub fn tool(results: impl IntoIterator<Item = ToolResult>) -> Self {
        Self::Tool { content: results.into_iter().map(ToolPart::ToolResult).collect() }
    }

    /// Its text parts, joined.
    pub fn text(&self) -> String {
        match self {
            Self::System { content: text }
            | Self::User { content: Content::Text(text) }
            | Self::Assistant { content: Content::Text(text) } => text.clone(),
            Self::User { content: Content::Parts(parts) } => {
                parts.iter().map(|part| if let UserPart::Text { text } = part { &**text } else { "" }).collect()
            }
            Self::Assistant { content: Content::Parts(parts) } => {
                parts.iter().map(|part| if let AssistantPart::Text { text } = part { &**text } else { "" }).collect()
            }
            Self::Tool { .. } => String::new(),
        }
    }

    /// The calls that it makes.
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        let parts = if let Self::Assistant { content: Content::Parts(parts) } = self { &parts[..] } else { &[] };
        parts.iter().filter_map(|part| if let AssistantPart::ToolCall(call) = part { Some(call) } else { None })
    }
}

/// Plain text, or a list of parts.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Content<P> {
    /// Text alone.
    Text(String),
    /// Parts, in order.
    Parts(Vec<P>),
}

impl<P> From<&str> for Content<P> {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl<P> From<String> for Content<P> {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl<P> From<Vec<P>> for Content<P> {
    fn from(parts: Vec<P>) -> Self {
        Self::Parts(parts)
    }
}

// Written out because `untagged` would hide which part is wrong, and why.
impl<'de, P: Deserialize<'de>> Deserialize<'de> for Content<P> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<P>(PhantomData<P>);

        impl<'de, P: Deserialize<'de>> de::Visitor<'de> for Visitor<P> {
            type Value = Content<P>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text or a list of parts")
            }

            fn visit_str<E>(self, text: &str) -> Result<Content<P>, E> {
                Ok(text.into())
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, parts: A) -> Result<Content<P>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(parts)).map(Content::Parts)
            }
        }

        deserializer.deserialize_any(Visitor(PhantomData))
    }
}

/// A part of a `user` message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase", expecting = "a part with a `type`")]
#[non_exhaustive]
pub enum UserPart {
    /// Text.
    Text {
        /// The text.
        text: String,
    },
    /// An image.
    Image {
        /// Its bytes or its URL.
        image: Data,
        /// Such as `image/png`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        media_type: Option<String>,
    },
    /// A document, a recording or another file.
    File(File),
}

/// A part of an `assistant` message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case", expecting = "a part with a `type`")]
#[non_exhaustive]
pub enum AssistantPart {
    /// Text.
    Text {
        /// The text.
        text: String,
    },
    /// What the model thought first, kept under `includeReasoning`.
    Reasoning {
        /// The thoughts.
        text: String,
    },
    /// A file that the model made.
    File(File),
    /// A call of a tool, or the pick of an event.
    ToolCall(ToolCall),
    /// The result of a tool that the provider ran itself.
    ToolResult(ToolResult),
}

/// A part of a `tool` message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case", expecting = "a part with a `type`")]
#[non_exhaustive]
pub enum ToolPart {
    /// The result of one call.
    ToolResult(ToolResult),
}

/// A file in a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct File {
    /// Its bytes or its URL.
    pub data: Data,
    /// Such as `application/pdf`.
    pub media_type: String,
    /// Its name, which some providers show to the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filename: Option<String>,
}

impl File {
    /// A file with no name.
    pub fn new(data: Data, media_type: impl Into<String>) -> Self {
        Self { data, media_type: media_type.into(), filename: None }
    }
}

/// A model's call of a tool, or its pick of an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolCall {
    /// Ties the call to its result.
    pub tool_call_id: String,
    /// The tool's name, or the event's type.
    pub tool_name: String,
    /// The tool's input, or the event's payload.
    #[serde(default)]
    pub input: Json,
    /// What a provider needs to see again with this call, under the provider's name.
    #[serde(default, skip_serializing_if = "Json::is_null")]
    pub provider_options: Json,
}

impl ToolCall {
    /// A call with this id.
    pub fn new(id: impl Into<String>, name: impl Into<String>, input: Json) -> Self {
        Self { tool_call_id: id.into(), tool_name: name.into(), input, provider_options: Json::Null }
    }

    /// The result that answers this call.
    pub fn result(&self, output: ToolOutput) -> ToolResult {
        ToolResult { tool_call_id: self.tool_call_id.clone(), tool_name: self.tool_name.clone(), output }
    }
}

/// The result of one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ToolResult {
    /// The id of the call.
    pub tool_call_id: String,
    /// The name in the call.
    pub tool_name: String,
    /// What came of it.
    pub output: ToolOutput,
}

/// What a call gave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", content = "value", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ToolOutput {
    /// Text.
    Text(String),
    /// Any other value.
    Json(Json),
    /// A failure, in words.
    ErrorText(String),
    /// A failure, as `{code, message}`.
    ErrorJson(Json),
    /// A list of text and media items.
    Content(Vec<Json>),
}

/// The content of an image or a file. In JSON it is a string: base64, or the URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Data {
    /// The content itself.
    Bytes(Vec<u8>),
    /// Where the provider finds it, or a `data:` URL. Dormouse never fetches it.
    Url(String),
}

impl Serialize for Data {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bytes(bytes) => serializer.serialize_str(&STANDARD.encode(bytes)),
            Self::Url(url) => serializer.serialize_str(url),
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        // Every URL has a colon, and base64 has none.
        if text.contains(':') {
            return Ok(Self::Url(text));
        }
        let neither = |why| de::Error::custom(format_args!("an image or a file must be a URL or base64: {why}"));
        STANDARD.decode(text).map(Self::Bytes).map_err(neither)
    }
}

impl JsonSchema for Data {
    fn schema_name() -> Cow<'static, str> {
        "Data".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

/// Says why `message` is not a message, if it is not.
pub(crate) fn check(message: &Value) -> Result<(), String> {
    // Most of a chat's history is plain text, and all of it is checked at each turn. Decoding would copy it.
    if message.field("content").as_text().is_some()
        && matches!(message.field("role").as_str(), Some("system" | "user" | "assistant"))
    {
        return Ok(());
    }
    message.decode::<Message>().map(drop).map_err(|why| match message.field("role").as_str() {
        Some(role @ ("system" | "user" | "assistant" | "tool")) => {
            let why = why.to_string().replace("unknown variant", "it cannot hold the type");
            format!("this `{role}` message is wrong: {why:.300}")
        }
        _ => "a message needs a `role` of `system`, `user`, `assistant` or `tool`".to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_part_reads_and_writes_the_same_json() {
        let result = json!({"type": "tool-result", "toolCallId": "1", "toolName": "t", "output": {"type": "json", "value": null}});
        let conversation = json!([
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [
                {"type": "text", "text": "Look"},
                {"type": "image", "image": "AP8=", "mediaType": "image/png"},
                {"type": "file", "data": "https://example.com/a.pdf", "mediaType": "application/pdf", "filename": "a.pdf"},
            ]},
            {"role": "assistant", "content": [
                {"type": "reasoning", "text": "Hm."},
                {"type": "tool-call", "toolCallId": "1", "toolName": "t", "input": {}, "providerOptions": {"a": {}}},
                result,
            ]},
            {"role": "tool", "content": [result]},
            {"role": "assistant", "content": "Done."},
        ]);
        let messages: Vec<Message> = Value::from(conversation.clone()).decode().unwrap();
        assert_eq!(serde_json::to_value(&messages).unwrap(), conversation);
        let Message::User { content: Content::Parts(parts) } = &messages[1] else { panic!("not parts") };
        assert!(matches!(&parts[1], UserPart::Image { image: Data::Bytes(bytes), .. } if bytes == &[0, 255]));
        assert!(matches!(&parts[2], UserPart::File(File { data: Data::Url(_), .. })));
    }

    #[test]
    fn a_part_that_its_role_does_not_allow_is_refused() {
        let refusal = |role: &str, content: Json| check(&json!({"role": role, "content": content}).into()).unwrap_err();
        let call = json!([{"type": "tool-call", "toolCallId": "1", "toolName": "t", "input": {}}]);
        assert_eq!(
            refusal("user", call),
            "this `user` message is wrong: it cannot hold the type `tool-call`, expected one of `text`, `image`, `file`"
        );
        assert!(refusal("assistant", json!([{"type": "image", "image": "AA=="}])).contains("`image`"));
        assert!(refusal("tool", json!([{"type": "text", "text": "x"}])).contains("expected `tool-result`"));
        assert!(refusal("system", json!([{"type": "text", "text": "x"}])).contains("expected a string"));
        assert!(refusal("user", json!([{"type": "image", "image": "cat.png"}])).contains("a URL or base64"));
        assert!(refusal("robot", json!("x")).contains("needs a `role`"));
    }
}
