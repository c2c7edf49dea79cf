//! Tools of MCP servers, which run over stdio, confined, for as long as one assignment.

use std::{collections::BTreeMap, path::PathBuf, rc::Rc, time::Duration};

use genai::chat::Tool;
use rmcp::{
    RoleClient, ServiceExt,
    model::{CallToolRequestParams, JsonObject},
    service::RunningService,
};
use tianwen_proto::{Problem, Result};
use tokio::{process::Command, time::timeout};

use super::tools::Done;
use crate::{
    broker::{Broker, Effect, withhold_keys},
    command_line::ProjectFiles,
    process::Confined,
    project::Project,
};

/// To start, and for one call.
const PATIENCE: Duration = Duration::from_secs(120);
/// What providers allow in a tool's name.
const NAME_CHARS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct McpConfig {
    /// The program and its arguments.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The user's word that its tools change nothing.
    pub read_only: bool,
    pub writable: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct Server {
    name: String,
    config: McpConfig,
    files: ProjectFiles,
}

pub struct RemoteTool {
    /// As the model knows it.
    pub name: String,
    pub tool: Tool,
    own_name: String,
    read_only: bool,
    connection: Rc<(RunningService<RoleClient, ()>, Confined)>,
}

/// The tools of the servers that the policy grants.
pub async fn connect(broker: &Broker, servers: &[Server]) -> Result<Vec<RemoteTool>> {
    let grants = broker.policy().grants;
    let granted = servers.iter().filter(|server| grants.mcp && (grants.write || server.config.read_only));
    let tools = futures::future::try_join_all(granted.map(|server| server.connect(broker))).await?;
    Ok(tools.into_iter().flatten().collect())
}

impl Server {
    pub fn all(project: &Project) -> Vec<Self> {
        let server = |(name, config): (&String, &McpConfig)| Self {
            name: name.clone(),
            config: config.clone(),
            files: ProjectFiles::of(project),
        };
        project.mcp.iter().map(server).collect()
    }

    /// What bears on results. Its variables are left out, since they hold its secrets.
    pub fn settings(&self) -> Result<serde_json::Value> {
        let mut files = self.files.clone();
        files.arguments(&self.config.command)?;
        Ok(serde_json::json!([self.name, self.config.command, files.digest()?]))
    }

    async fn connect(&self, broker: &Broker) -> Result<Vec<RemoteTool>> {
        let broken = |cause: String| {
            Problem::input(format!("the MCP server `{}` did not start: {cause}", self.name)).hint(format!(
                "correct [mcp.{}] in tianwen.toml; if it writes outside the workspace, give it `writable`",
                self.name
            ))
        };
        let words = self.files.clone().arguments(&self.config.command).map_err(|problem| broken(problem.message))?;
        let mut command = Command::new(words.first().map_or("", String::as_str));
        withhold_keys(command.args(words.iter().skip(1)));
        command.envs(&self.config.env);
        let mut process = broker.spawn(command, &self.config.writable).map_err(|error| broken(error.to_string()))?;
        let pipes =
            process.child.stdout.take().zip(process.child.stdin.take()).ok_or_else(|| broken("no pipes".into()))?;
        let last_words = process.last_words();
        let greet = async {
            let service = ().serve(pipes).await.map_err(|error| error.to_string())?;
            let tools = service.list_all_tools().await.map_err(|error| error.to_string())?;
            Ok((service, tools))
        };
        let (service, tools) =
            match timeout(PATIENCE, greet).await.unwrap_or_else(|_| Err("it gave no answer".to_owned())) {
                Ok(greeted) => greeted,
                Err(cause) => {
                    drop(process);
                    return Err(broken(format!("{cause}: {}", last_words.await.unwrap_or_default())));
                }
            };
        let connection = Rc::new((service, process));
        let remote = |own: rmcp::model::Tool| {
            let fit = |letter: char| if letter.is_ascii_alphanumeric() || letter == '-' { letter } else { '_' };
            let name: String = format!("mcp_{}_{}", self.name, own.name).chars().map(fit).take(NAME_CHARS).collect();
            let tool = Tool::new(name.clone()).with_description(own.description.unwrap_or_default());
            let tool = tool.with_schema(own.input_schema.as_ref().clone().into());
            RemoteTool {
                name,
                tool,
                own_name: own.name.into(),
                read_only: self.config.read_only,
                connection: connection.clone(),
            }
        };
        Ok(tools.into_iter().map(remote).collect())
    }
}

impl RemoteTool {
    pub async fn call(&self, broker: &Broker, arguments: JsonObject) -> Done {
        broker.permit(if self.read_only { Effect::McpRead(&self.name) } else { Effect::Mcp(&self.name) }).await?;
        let request = CallToolRequestParams::new(self.own_name.clone()).with_arguments(arguments);
        let answered = timeout(PATIENCE, self.connection.0.call_tool(request)).await;
        let result = answered.map_err(|_| "the server gave no answer")?.map_err(|error| error.to_string())?;
        let texts = result.content.iter().map(|block| block.as_text().map_or("[not text]", |block| &block.text));
        let text = match &result.structured_content {
            Some(value) if result.content.is_empty() => value.to_string(),
            _ => texts.collect::<Vec<_>>().join("\n"),
        };
        if result.is_error == Some(true) { Err(text) } else { Ok(text) }
    }
}
