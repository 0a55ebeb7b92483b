//! A local master: the same cluster, inside the submitting process.

use std::sync::Arc;

use anyhow::Result;
use nmhost_common::limits::Limits;
use nmhost_common::temp_dir::TempDir;
use nmhost_node_manager::{DEFAULT_RACK, NodeConfig, NodeManager};
use nmhost_protocol::Resources;
use nmhost_resource_manager::{ResourceManager, ResourceManagerConfig};
use nmhost_rpc::auth::{Identity, Role};
use nmhost_rpc::messages::{ApplicationSpec, ResourceKind};
use nmhost_runtime::Runtime;
use nmhost_storage::Exports;

use super::package::Content;
use super::{Client, Package};

pub struct LocalCluster {
    pub runtime: Runtime,
    resource_manager: Arc<ResourceManager>,
    node: NodeManager,
    dir: TempDir,
}

impl LocalCluster {
    /// Starts a cluster that exports only the folders that `spec` grants, and has as much memory as `spec` asks for.
    pub async fn start(spec: &ApplicationSpec, cores: u32, runtime: Runtime) -> Result<(Self, Client)> {
        let dir = TempDir::new()?;
        let config = ResourceManagerConfig::local(dir.path().into());
        let binding = config.binding.clone();
        let (resource_manager, _) = ResourceManager::start(config).await?;
        let node = NodeManager::start(NodeConfig {
            cluster: resource_manager.addresses.cluster_file(&Identity::of(Role::Node))?,
            binding,
            dir: dir.path().into(),
            rack: DEFAULT_RACK.into(),
            label: String::new(),
            capacity: Resources { memory: 1 << 50, cores },
            max_containers: runtime.max_instances() as u32,
            exports: Arc::new(Exports::of(spec)?),
            limits: Limits::of_submitter(&spec.settings)?,
            cache_bytes: 0,
            least_free_disk: None,
            revocations_dir: None,
            runtime: runtime.clone(),
        });
        let node = node.await?;
        let client =
            Client::new(&resource_manager.addresses.cluster_file(&Identity::of(Role::Admin))?).await?;
        let client = Client { local_node: Some(node.as_local()), ..client };
        Ok((Self { runtime, resource_manager, node, dir }, client))
    }

    /// Writes each module at most once, for the ResourceManager, the node and the driver to share. Sending it between
    /// them would take most of the time that a large module needs to start.
    pub async fn share_modules(&self, package: &mut Package) -> Result<()> {
        let user = Identity::of(Role::Admin).name;
        for (index, (module, source)) in package.spec.all_resources().zip(&package.sources).enumerate() {
            let (ResourceKind::Module, Content::Memory(bytes)) = (module.kind, source) else { continue };
            let copy = self.dir.path().join(format!("module-{index}.wasm"));
            if self.runtime.find(module.hash.0).await.is_some() {
                // The node shares this runtime, and so never asks for the content.
                std::fs::write(&copy, [])?;
            } else {
                std::fs::write(&copy, bytes)?;
                self.node.adopt(&user, module, &copy).await?;
                package.module_copy = package.module_copy.take().or((index == 0).then(|| copy.clone()));
            }
            self.resource_manager.adopt(&user, module, &copy).await?;
        }
        Ok(())
    }

    pub async fn shut_down(self) {
        self.node.shut_down().await;
        self.resource_manager.shut_down().await;
    }
}
