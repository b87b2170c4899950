//! The part of the walk-through that a reader sees: remarks, `kubectl` commands and their output.

use std::io::Write;

use anyhow::{Result, ensure};

use crate::target::Target;

/// Shown once as a shell variable, to keep the commands short.
const OWNERS: &str = "custom-columns=NAME:.metadata.name,STATUS:.status.phase,\
    TIER:.metadata.labels.tier,IMAGE:.spec.containers[0].image,\
    OWNER:.metadata.ownerReferences[0].name";

pub(super) struct Terminal<'a, T> {
    pub cluster: &'a T,
    pub namespace: &'a str,
    pub out: &'a mut (dyn Write + Send),
}

impl<T: Target> Terminal<'_, T> {
    pub fn heading(&mut self, text: &str) -> Result<()> {
        Ok(writeln!(self.out, "\n=== {text} ===")?)
    }

    pub fn say(&mut self, text: &str) -> Result<()> {
        Ok(writeln!(self.out, "\n# {text}")?)
    }

    pub fn define_owners(&mut self) -> Result<()> {
        Ok(writeln!(self.out, "$ OWNERS='{OWNERS}'")?)
    }

    pub async fn show_pods(&mut self) -> Result<String> {
        self.kubectl(r#"get pods -o "$OWNERS""#).await
    }

    pub async fn show_events(&mut self, reason: &str) -> Result<String> {
        self.kubectl(&format!("get events --field-selector reason={reason}"))
            .await
    }

    /// Shows and runs `line` as if typed at the root of the checkout. Its words hold no spaces.
    pub async fn kubectl(&mut self, line: &str) -> Result<String> {
        writeln!(self.out, "$ kubectl {line}")?;
        let words = line.split(' ').map(|word| match word {
            r#""$OWNERS""# => OWNERS.to_owned(),
            _ if word.ends_with(".yaml") => {
                crate::workspace_root().join(word).display().to_string()
            }
            _ => word.trim_matches('\'').to_owned(),
        });
        let words = words.chain([format!("--namespace={}", self.namespace)]);
        let output = self.cluster.kubectl(words.collect()).await?;
        self.out.write_all(&output.stdout)?;
        self.out.write_all(&output.stderr)?;
        ensure!(
            output.status.success(),
            "`kubectl {line}` failed: {}",
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}
