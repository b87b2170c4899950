//! Rewriting every object of a kind, so that the API server stores it in the new version.
//!
//! An empty patch is enough, and changes no generation. Only then can the old versions leave `status.storedVersions`, which
//! is what allows them to be dropped from the CRD.

use std::{collections::BTreeSet, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, ObjectMeta, Patch},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::{Error, client::Named, telemetry::Metrics, webhook::cause_of_stand_in};

/// On the CRD, it holds a [`Bookmark`] as JSON while a migration is under way.
const BOOKMARK: &str = "workload-sdk/migrated-up-to";
/// On the CRD, it says that objects have been migrated, and so may name a version that has been dropped since.
pub(super) const HAS_MIGRATED: &str = "workload-sdk/has-migrated";
/// 20 objects a second.
pub(super) const TIME_PER_OBJECT: Duration = Duration::from_millis(50);
const OBJECTS_PER_BOOKMARK: usize = 100;
/// After a CRD has changed, each API server lets the requests under way go on in the old version for 5 s.
const TIME_FOR_THE_SERVERS: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// A kind that the program declares.
#[derive(Clone)]
pub(crate) struct Kind {
    /// The name of its CRD.
    pub crd: String,
    pub versions: Vec<String>,
    /// For a migration, its stored version.
    pub resource: ApiResource,
}

impl Kind {
    pub(super) fn api(&self, client: &Client, namespace: &str) -> Api<DynamicObject> {
        match namespace {
            "" => Api::all_with(client.clone(), &self.resource),
            namespace => Api::namespaced_with(client.clone(), namespace, &self.resource),
        }
    }

    /// The namespace and name of each object that `is_wanted`. They are read at once, since a list expires long before a large kind is rewritten.
    pub(super) async fn names(
        &self,
        client: &Client,
        is_wanted: impl Fn(&ObjectMeta) -> bool,
    ) -> Result<Vec<(String, String)>, Error> {
        let (mut names, mut page) = (Vec::new(), ListParams::default().limit(500));
        loop {
            let list = self.api(client, "").list_metadata(&page).await?;
            let wanted = list
                .items
                .iter()
                .filter(|object| is_wanted(&object.metadata));
            names.extend(
                wanted.map(|object| (object.namespace().unwrap_or_default(), object.name_any())),
            );
            page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
            if page.continue_token.is_none() {
                return Ok(names);
            }
        }
    }
}

/// This is a stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Bookmark {
    /// Of the CRD. In another one, objects may have been stored in another version again.
    generation: i64,
    /// The namespace and name up to which all objects are rewritten.
    last: (String, String),
}

pub(super) fn stored_versions(crd: &Value) -> Vec<String> {
    Vec::deserialize(&crd["status"]["storedVersions"]).unwrap_or_default()
}

/// Migrates `kind` whenever its CRD calls for it. It never returns.
pub(crate) async fn migrate(client: Client, kind: Kind, metrics: Metrics) {
    let crd = Named::crd(&client, &kind.crd);
    let mut changes = crd.changes();
    let mut migration = Migration {
        left: metrics.objects_to_migrate(&kind.crd),
        client,
        kind,
        crd,
        failed: None,
    };
    let mut pause = RETRY_AFTER;
    loop {
        match migration.attempt().await {
            Ok(()) => {
                pause = RETRY_AFTER;
                let _ = timeout(LONGEST_RETRY, changes.next()).await;
            }
            Err(error) if error.is_conflict() => {}
            Err(error) => {
                tracing::warn!(crd = migration.kind.crd, %error, "cannot finish the migration to the stored version; retrying");
                sleep(pause).await;
                pause = LONGEST_RETRY.min(pause * 2);
            }
        }
    }
}

struct Migration {
    client: Client,
    kind: Kind,
    crd: Named,
    left: prometheus::IntGauge,
    /// The CRD's generation in the last attempt, and the only objects that are left of it.
    failed: Option<(i64, BTreeSet<(String, String)>)>,
}

impl Migration {
    /// The CRD, if it stores the version that this program does and lists another.
    async fn crd_if_due(&self) -> Result<Option<Value>, Error> {
        let version = &self.kind.resource.version;
        let stores_it = |crd: &Value| {
            crd["spec"]["versions"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it["storage"] == true && it["name"] == **version)
        };
        Ok(self.crd.get().await?.filter(|crd| {
            stores_it(crd) && stored_versions(crd).iter().any(|stored| stored != version)
        }))
    }

    async fn attempt(&mut self) -> Result<(), Error> {
        let Some(crd) = self.crd_if_due().await? else {
            self.left.set(0);
            return Ok(());
        };
        let generation = crd["metadata"]["generation"].as_i64().unwrap_or_default();
        let earlier = self
            .failed
            .take()
            .filter(|(earlier, _)| *earlier == generation);
        let may_bookmark = earlier.is_none();
        let due = match earlier {
            Some((_, failed)) => failed,
            None => self.objects_after_the_bookmark(&crd, generation).await?,
        };

        let (mut failed, mut first_error) = (BTreeSet::new(), None);
        let mut pace = interval(TIME_PER_OBJECT);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for (index, object) in due.iter().enumerate() {
            self.left.set(
                (due.len() - index + failed.len())
                    .try_into()
                    .unwrap_or(i64::MAX),
            );
            pace.tick().await;
            if let Err(error) = self.rewrite(object).await {
                first_error.get_or_insert_with(|| format!("{}/{}: {error}", object.0, object.1));
                failed.insert(object.clone());
            } else if may_bookmark && failed.is_empty() && (index + 1) % OBJECTS_PER_BOOKMARK == 0 {
                self.unchanged_crd(generation).await?;
                self.store(Some(Bookmark {
                    generation,
                    last: object.clone(),
                }))
                .await?;
            }
        }
        let count = failed.len();
        self.left.set(count.try_into().unwrap_or(i64::MAX));
        self.failed = Some((generation, failed));
        match first_error {
            Some(first) => Err(Error::other(format!(
                "{count} objects cannot be rewritten, such as {first}"
            ))),
            None => self.trim(generation).await,
        }
    }

    async fn objects_after_the_bookmark(
        &self,
        crd: &Value,
        generation: i64,
    ) -> Result<BTreeSet<(String, String)>, Error> {
        let bookmark = crd["metadata"]["annotations"][BOOKMARK]
            .as_str()
            .and_then(|text| serde_json::from_str::<Bookmark>(text).ok());
        let bookmark = bookmark.filter(|bookmark| bookmark.generation == generation);
        if bookmark.is_none() {
            sleep(TIME_FOR_THE_SERVERS).await;
            self.unchanged_crd(generation).await?;
        }
        let last = bookmark.unwrap_or_default().last;
        let due = self.kind.names(&self.client, |_| true).await?;
        let due = BTreeSet::from_iter(due.into_iter().filter(|object| *object > last));
        tracing::info!(
            crd = self.kind.crd,
            version = self.kind.resource.version,
            objects = due.len(),
            "migrating to the stored version"
        );
        Ok(due)
    }

    async fn rewrite(&self, (namespace, name): &(String, String)) -> Result<(), Error> {
        let api = self.kind.api(&self.client, namespace);
        let Some(object) = api.get_opt(name).await? else {
            return Ok(());
        };
        if let Some(cause) = cause_of_stand_in(&json!(object)) {
            return Err(Error::other(cause));
        }
        match api
            .patch_metadata(name, &Default::default(), &Patch::Merge(json!({})))
            .await
        {
            Err(kube::Error::Api(status))
                if status.code == 404 && api.get_opt(name).await?.is_none() =>
            {
                Ok(())
            }
            result => Ok(result.map(drop)?),
        }
    }

    async fn store(&self, bookmark: Option<Bookmark>) -> Result<(), Error> {
        let patch = json!({ "metadata": { "annotations": { BOOKMARK: bookmark.map(|bookmark| json!(bookmark).to_string()) } } });
        self.crd
            .api
            .patch_metadata(&self.crd.name, &Default::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    async fn unchanged_crd(&self, generation: i64) -> Result<Value, Error> {
        let crd = self
            .crd_if_due()
            .await?
            .filter(|crd| crd["metadata"]["generation"] == generation);
        crd.ok_or_else(|| Error::conflict("the CRD has changed"))
    }

    async fn trim(&self, generation: i64) -> Result<(), Error> {
        let crd = self.unchanged_crd(generation).await?;
        let crd = self
            .crd
            .patch(
                &crd,
                json!({ "metadata": { "annotations": { HAS_MIGRATED: "true" } } }),
            )
            .await?;
        let version = &self.kind.resource.version;
        let patch = json!({ "metadata": { "resourceVersion": crd["metadata"]["resourceVersion"] }, "status": { "storedVersions": [version] } });
        self.crd
            .api
            .patch_status(&self.crd.name, &Default::default(), &Patch::Merge(patch))
            .await?;
        tracing::info!(
            crd = self.kind.crd,
            version,
            "all objects are in the stored version"
        );
        self.store(None).await
    }
}
