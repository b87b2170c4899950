//! Log lines: one per event, as text or JSON, with the fields of the spans around it.

use std::fmt;

use serde_json::{Map, Value};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::{FilterExt, filter_fn},
    fmt::{
        FmtContext, FormatEvent, FormatFields, FormattedFields, MakeWriter,
        format::{DefaultFields, Format, JsonFields, Writer},
    },
    registry::LookupSpan,
};

/// How log lines are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum LogFormat {
    /// One line of text for each event.
    #[default]
    Text,
    /// One flat JSON object for each event.
    Json,
}

pub(super) fn layer<S, W>(format: LogFormat, wanted: EnvFilter, writer: W) -> impl Layer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // A warning names its object through the reconcile span, even under `RUST_LOG=warn`.
    let context = filter_fn(|meta| {
        meta.is_span() && *meta.level() <= Level::INFO && meta.target().starts_with("workload_sdk")
    });
    let safe = filter_fn(|meta| !super::secrets::may_quote_secrets(meta));
    let filter = wanted
        .or(context.with_max_level_hint(Level::INFO))
        .and(safe.with_max_level_hint(Level::TRACE));
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_writer(writer);
    match format {
        LogFormat::Text => lines.event_format(Text).boxed(),
        LogFormat::Json => lines.json().event_format(Json).boxed(),
    }
    .with_filter(filter)
}

fn trace_id() -> Option<String> {
    #[cfg(feature = "otlp")]
    return super::otlp::current_trace_id();
    #[cfg(not(feature = "otlp"))]
    None
}

struct Text;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, DefaultFields> for Text {
    fn format_event(
        &self,
        cx: &FmtContext<'_, S, DefaultFields>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = String::new();
        Format::default().format_event(cx, Writer::new(&mut line), event)?;
        // Text from an object must not be able to start a line of its own.
        out.write_str(&line.trim_end().replace(char::is_control, " "))?;
        if let Some(id) = trace_id() {
            write!(out, " trace_id={id}")?;
        }
        writeln!(out)
    }
}

struct Json;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for Json {
    fn format_event(
        &self,
        cx: &FmtContext<'_, S, JsonFields>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = Map::new();
        let mut add = |fields: &str| {
            line.extend(serde_json::from_str::<Map<_, _>>(fields).unwrap_or_default())
        };
        for span in cx.event_scope().into_iter().flat_map(|it| it.from_root()) {
            if let Some(fields) = span.extensions().get::<FormattedFields<JsonFields>>() {
                add(fields);
            }
        }
        let mut fields = String::new();
        cx.format_fields(Writer::new(&mut fields), event)?;
        add(&fields);

        let mut line = Value::Object(line);
        line["timestamp"] = k8s_openapi::jiff::Timestamp::now().to_string().into();
        line["level"] = event.metadata().level().as_str().into();
        line["target"] = event.metadata().target().into();
        if let Some(id) = trace_id() {
            line["trace_id"] = id.into();
        }
        writeln!(out, "{line}")
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;
    use tracing_subscriber::prelude::*;

    use super::*;

    #[derive(Clone, Default)]
    struct Captured(Arc<Mutex<Vec<u8>>>);

    impl std::io::Write for Captured {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    fn logged(format: LogFormat, rust_log: &str) -> String {
        let captured = Captured::default();
        let writer = captured.clone();
        let layer = layer(format, EnvFilter::new(rust_log), move || writer.clone());
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
            let _span = tracing::info_span!("reconcile", object = "ns/a").entered();
            tracing::warn!(target: "kube_client::client", "PASSWORD=hunter2");
            tracing::info!("routine");
            tracing::warn!(count = 2, "first\nsecond");
        });
        String::from_utf8(captured.0.lock().clone()).unwrap()
    }

    #[test]
    fn response_bodies_are_left_out_at_any_level() {
        for rust_log in [
            "trace",
            "info,kube_client::client=trace",
            "[reconcile]=trace",
        ] {
            let text = logged(LogFormat::Text, rust_log);
            assert!(
                text.contains("routine") && !text.contains("hunter2"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_warning_is_one_line_that_names_its_object() {
        let text = logged(LogFormat::Text, "warn");
        assert_eq!(text.lines().count(), 1, "{text}");
        assert!(text.contains("ns/a") && text.contains("first second"));

        let line: Value = serde_json::from_str(&logged(LogFormat::Json, "warn")).unwrap();
        assert_eq!(line["object"], "ns/a");
        assert_eq!(line["message"], "first\nsecond");
        assert_eq!(line["count"], 2);
    }
}
