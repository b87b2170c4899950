//! Compiles the examples of the pages that lie outside the published crates.

#![cfg(doctest)]

#[doc = include_str!("../../docs/guide.md")]
struct GuidePage;

#[doc = include_str!("../../docs/metrics.md")]
struct MetricsPage;

#[doc = include_str!("../../docs/testing.md")]
struct TestingPage;

#[doc = include_str!("../../docs/ranking.md")]
struct RankingPage;

#[doc = include_str!("../../docs/simulation.md")]
struct SimulationPage;

#[doc = include_str!("../../docs/rollouts.md")]
struct RolloutsPage;

#[doc = include_str!("../../docs/dependents.md")]
struct DependentsPage;

#[doc = include_str!("../../docs/caches.md")]
struct CachesPage;

#[doc = include_str!("../../docs/recipes.md")]
struct RecipesPage;

#[doc = include_str!("../../docs/jobs.md")]
struct JobsPage;

#[doc = include_str!("../../docs/groups.md")]
struct GroupsPage;

#[doc = include_str!("../../docs/delivery.md")]
struct DeliveryPage;

#[doc = include_str!("../../docs/webhooks.md")]
struct WebhooksPage;
