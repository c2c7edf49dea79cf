use std::{env, error::Error, fs, path::PathBuf};

use heck::ToSnakeCase;
use protox::{prost::Message, prost_reflect::DescriptorPool};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=tianwen");
    let mut files = fs::read_dir("tianwen/v1")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;

    let mut for_reflection = descriptors.clone();
    for_reflection.file.iter_mut().for_each(|file| file.source_code_info = None);
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), for_reflection.encode_to_vec())?;
    fs::write(out.join("calls.rs"), calls(&DescriptorPool::from_file_descriptor_set(for_reflection)?))?;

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
