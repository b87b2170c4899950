//! Runs the controller in the namespace of the kubeconfig's context, or of its own Pod.

#[tokio::main]
async fn main() -> Result<(), kube::Error> {
    let mut config = kube::Config::infer()
        .await
        .map_err(kube::Error::InferConfig)?;
    // kube's own retry resends a create that may have committed.
    config.default_retry = false;
    pieces::run(config.try_into()?).await;
    Ok(())
}
