//! Finds the stored revision that means the same as an owner's template, or else prepares a new one.

use std::any::TypeId;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    format::{ALSO_SPELLED, Data, id_of, normalise},
    history::{Chosen, FAILED, History},
    likeness::{Likeness, compare_new},
    revision::{AnyTemplate, Revision},
};
use crate::{Error, View, api::object::digest_of, ownership::short_hash, replicas::call::Call};

/// The revision that an owner asks for.
pub(crate) struct Lookup<K> {
    pub revision: Chosen<K>,
    origin: Origin,
}

enum Origin {
    /// It has yet to be stored.
    New(Data),
    /// Its template is stored.
    Found,
    /// The API server has just found that its template means the same as the one with this hash.
    Respelled(String),
    /// It stands in for the spec's, which stays the newest.
    Earlier,
}

impl<K> Lookup<K> {
    pub fn has_the_template_of(&self, other: &Chosen<K>) -> bool {
        let [ours, theirs] = [&self.revision, other].map(|it| meaning_of(&*it.template).ok());
        ours == theirs
    }

    pub fn is_stored(&self) -> bool {
        !matches!(self.origin, Origin::New(_))
    }
}

impl History {
    /// Writes nothing.
    pub async fn look_up<V: View<Resource: Serialize>>(
        &self,
        wanted: &Revision<'_, V::Resource>,
        call: &Call<'_, V>,
    ) -> Result<Lookup<V::Resource>, Error> {
        let meaning = meaning_of(wanted.template)?;
        let restarted_at = &call.claim.writer.pass.requests().restarted_at;
        let key = if wanted.has_inputs() {
            self.key().await?
        } else {
            Vec::new()
        };
        let mut others = Vec::new();
        let in_force = self.in_force();
        let mut same = None;
        let spelling = hash_of(&meaning);
        for stored in self.newest_first() {
            // Losing the annotation of a restart, as `kubectl replace` does, must not cause another.
            let data = stored.data().filter(|data| {
                data.has_inputs(&wanted.inputs, &key)
                    && (restarted_at.is_none() || data.restarted_at == *restarted_at)
            });
            let Some(Ok(template)) = data.map(|data| wanted.template.decode_like(&data.template))
            else {
                continue;
            };
            let is_same = stored.is_also_spelled(&spelling) || meaning_of(&*template)? == meaning;
            let id = id_of(&stored).to_owned();
            let revision = Chosen { id, template };
            if is_same {
                same = Some(revision);
                break;
            }
            others.push(revision);
        }
        // Another spelling of the revision in force restarts nothing, even if it is stored as well.
        let is_in_force = |revision: &Chosen<_>| Some(&revision.id) == in_force.as_ref();
        others.retain(|other| same.is_none() || is_in_force(other));
        others.sort_by_key(|other| !is_in_force(other));
        let respelled = self.find_respelling(wanted, &meaning, others, call).await?;
        let (revision, origin) = match (respelled, same) {
            (Some(revision), _) => (revision, Origin::Respelled(spelling)),
            (None, Some(revision)) => (revision, Origin::Found),
            (None, None) => return self.prepare(wanted, &meaning, &key, restarted_at.clone()),
        };
        Ok(Lookup { revision, origin })
    }

    /// Stores the revision, or gives it the highest number if it is stored already.
    pub async fn put_in_force<K>(&self, lookup: &Lookup<K>) -> Result<(), Error> {
        match &lookup.origin {
            Origin::New(data) => self.store(data, &lookup.revision.id).await,
            Origin::Found => self.make_newest(&lookup.revision.id).await,
            Origin::Respelled(spelling) => {
                // After a restart the server might not answer again, as under a full quota.
                let id = &lookup.revision.id;
                self.annotate(id, ALSO_SPELLED, spelling.clone()).await?;
                self.make_newest(id).await
            }
            Origin::Earlier => Ok(()),
        }
    }

    /// Fails if this pass has rolled out something else. Each would replace the other's revision, for ever.
    pub fn ensure_only_rollout<V: View>(
        &self,
        wanted: &Revision<'_, V::Resource>,
    ) -> Result<(), Error> {
        let template = meaning_of(wanted.template)?;
        let identity = json!([template, wanted.inputs, wanted.stored_number]);
        let this = (TypeId::of::<V>(), digest_of(identity));
        if self.remembered(|memory| *memory.of_this_pass.get_or_insert(this) != this) {
            let message = "an owner has one history of revisions, so a reconcile can have only one \
                           `roll_to` or `keep_each`; use `scale_to` or dependents for the other children";
            return Err(Error::invalid("SecondRollout", message));
        }
        Ok(())
    }

    /// The stored revision of this ID, to be rolled out in place of the spec's.
    pub fn look_up_earlier<K>(&self, id: &str, like: &Revision<'_, K>) -> Option<Lookup<K>> {
        Some(Lookup {
            revision: self.get(id, like)?,
            origin: Origin::Earlier,
        })
    }

    /// The first of the `candidates` whose children the API server would store just as the wanted
    /// template's, as when one says `1000m` and the other `1`.
    async fn find_respelling<V: View<Resource: Serialize>>(
        &self,
        wanted: &Revision<'_, V::Resource>,
        meaning: &Value,
        candidates: Vec<Chosen<V::Resource>>,
        call: &Call<'_, V>,
    ) -> Result<Option<Chosen<V::Resource>>, Error> {
        if candidates.is_empty() {
            return Ok(None);
        }
        let children = &call.claim.writer;
        // An earlier template may not know a key that is a name.
        let ordinal = call
            .keyed()
            .and_then(|keyed| keyed.wanted.first())
            .filter(|key| key.parse::<u32>().is_ok());
        let group = ordinal.map(|key| (format!("{}-{key}", children.owner.key.name), &**key));
        let Some(ours) = wanted.template.as_template().samples(group.as_ref()) else {
            return Ok(None);
        };
        let ids: Vec<_> = candidates.iter().map(|candidate| &candidate.id).collect();
        let question = digest_of(json!([meaning, ids]));
        let remembered = self.remembered(|memory| memory.respelling.clone());
        if let Some((_, answer)) = remembered.filter(|(asked, _)| *asked == question) {
            return Ok(candidates
                .into_iter()
                .find(|it| Some(&it.id) == answer.as_ref()));
        }

        let mut found = None;
        let mut is_certain = true;
        for candidate in candidates {
            let theirs = candidate.template.as_template().samples(group.as_ref());
            // If the children are equal as they stand, the author has put the difference elsewhere on purpose.
            let Some(theirs) = theirs.filter(|theirs| json!(theirs) != json!(ours)) else {
                continue;
            };
            match compare_new(children, &ours, &theirs).await? {
                Likeness::Same => {
                    found = Some(candidate);
                    break;
                }
                Likeness::Different => {}
                Likeness::Unknown => is_certain = false,
            }
        }
        if is_certain || found.is_some() {
            let answer = found.as_ref().map(|revision| revision.id.clone());
            self.remembered(|memory| memory.respelling = Some((question, answer)));
        }
        Ok(found)
    }

    fn prepare<K>(
        &self,
        wanted: &Revision<'_, K>,
        meaning: &Value,
        key: &[u8],
        restarted_at: Option<String>,
    ) -> Result<Lookup<K>, Error> {
        let as_written = wanted.template.to_json().map_err(Error::other)?;
        let data = Data {
            restarted_at,
            ..Data::new(as_written, &wanted.inputs, self.owner().uid()).seal(key)
        };
        let unreadable = |cause: &dyn std::fmt::Display| {
            let message = format!("the template cannot be read back once it is stored: {cause}");
            Error::invalid(FAILED, message)
        };
        let template = wanted.template.decode_like(&data.template);
        let template = template.map_err(|error| unreadable(&error))?;
        // Otherwise no pass would find it again, and each would start a rollout of its own.
        if meaning_of(&*template)? != *meaning {
            return Err(unreadable(&"its type does not decode to what it encodes"));
        }
        let id = self.free_id(&data)?;
        Ok(Lookup {
            revision: Chosen { id, template },
            origin: Origin::New(data),
        })
    }
}

fn meaning_of<K>(template: &dyn AnyTemplate<K>) -> Result<Value, Error> {
    let mut json = template.to_json().map_err(Error::other)?;
    if template.as_any().is::<PodTemplateSpec>()
        && let Some(Value::Object(metadata)) = json.get_mut("metadata")
    {
        // A Pod gets nothing else from it. An exported or restored template often has more.
        metadata.retain(|name, _| ["annotations", "finalizers", "labels"].contains(&&**name));
    }
    normalise(&mut json);
    Ok(json)
}

fn hash_of(meaning: &Value) -> String {
    let mut sorted = meaning.clone();
    sorted.sort_all_objects();
    short_hash(&sorted.to_string())
}
