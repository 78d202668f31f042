//! The APIs that a judge can speak. A new one is a file here and a line in [`ProviderName`].

mod anthropic;
mod openai;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::JudgeConfig;
use super::call::Reply;
use super::prompt::Prompt;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ProviderName {
    /// Chat completions, as served by OpenAI, vLLM, Ollama, llama.cpp and most gateways.
    #[default]
    Openai,
    /// Chat completions with an `api-key` header.
    Azure,
    /// Anthropic's Messages API.
    Anthropic,
}

impl ProviderName {
    /// The value of `gen_ai.provider.name`.
    pub(crate) fn semantic_name(self) -> &'static str {
        self.provider().semantic_name()
    }

    pub(super) fn provider(self) -> &'static dyn Provider {
        match self {
            Self::Openai => &openai::ChatCompletions { azure: false },
            Self::Azure => &openai::ChatCompletions { azure: true },
            Self::Anthropic => &anthropic::Messages,
        }
    }
}

pub(super) trait Provider: Sync {
    fn semantic_name(&self) -> &'static str;

    /// The path to post to, given that of `judge.base_url` without a closing slash.
    fn path(&self, base: &str) -> String;

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)>;

    /// `refused` holds the optional parameters that this server has turned down.
    fn body(&self, config: &JudgeConfig, prompt: &Prompt, refused: &[&str]) -> Value;

    /// The parameters that `body` can do without, each with the words by which an error may name it.
    fn optional_parameters(&self) -> &'static [(&'static str, &'static [&'static str])];

    /// None when the body is not this API's at all.
    fn reply(&self, body: &Value) -> Option<Reply>;
}
