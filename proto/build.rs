use std::{env, error::Error, fs, path::PathBuf};

use heck::{ToSnakeCase, ToUpperCamelCase};
use protox::{Compiler, prost_reflect::DescriptorPool};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=tianwen");
    let mut files = fs::read_dir("tianwen/v1")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let mut compiler = Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true).open_files(files)?;
    let (descriptors, pool) = (compiler.file_descriptor_set(), compiler.descriptor_pool());

    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.include_source_info(false).encode_file_descriptor_set())?;
    fs::write(out.join("calls.rs"), calls(&pool))?;
    fs::write(out.join("needs.rs"), needs(&pool).ok_or("roles.proto has changed")?)?;

    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    tonic_prost_build::configure()
        // Ordered maps make a message encode to the same bytes each time.
        .btree_map(".")
        // The index keeps these same types, as bincode.
        .type_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]")
        .compile_fds_with_config(descriptors, config)?;
    Ok(())
}

/// One method of `Client` for each unary call. A write that has no idempotency key gets a new one.
fn calls(pool: &DescriptorPool) -> String {
    let mut code = String::from("impl Client {");
    for method in pool
        .services()
        .flat_map(|service| service.methods().collect::<Vec<_>>())
        .filter(|method| !method.is_server_streaming())
    {
        let (input, output) = (method.input(), method.output());
        let prepare = match input.get_field_by_name("idempotency_key") {
            Some(_) => {
                "let mut request = request.into(); if request.idempotency_key.is_empty() { request.idempotency_key = new_key(); }"
            }
            None => "let request = request.into();",
        };
        code += &format!(
            "pub async fn r#{}(&self, request: impl Into<v1::{}>) -> Result<v1::{}> {{ {prepare} self.call(\"/{}/{}\", request).await }}\n",
            method.name().to_snake_case(),
            input.name(),
            output.name(),
            method.parent_service().full_name(),
            method.name(),
        );
    }
    code + "}"
}

/// The options of each call, so that the daemon reads no descriptor to check a token.
fn needs(pool: &DescriptorPool) -> Option<String> {
    let least = pool.get_extension_by_name("tianwen.v1.least")?;
    let every_scope = pool.get_extension_by_name("tianwen.v1.every_scope")?;
    let for_agents = pool.get_extension_by_name("tianwen.v1.for_agents")?;
    let mut code = String::from("fn declared(path: &str) -> Option<Needs> { Some(match path {");
    for method in pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()) {
        let (options, mut roles) = (method.options(), String::new());
        for role in options.get_extension(&least).as_list()? {
            let role = least.kind().as_enum()?.get_value(role.as_enum_number()?)?;
            roles += &format!("TokenRole::{},", role.name().to_upper_camel_case());
        }
        code += &format!(
            "\"/{}/{}\" => Needs {{ declared: &[{roles}], every_scope: {}, for_agents: {}, is_stream: {} }},\n",
            method.parent_service().full_name(),
            method.name(),
            options.get_extension(&every_scope).as_bool()?,
            options.get_extension(&for_agents).as_bool()?,
            method.is_server_streaming(),
        );
    }
    Some(code + "_ => return None }) }")
}
