//! The flags that put a command's listeners under TLS.

use std::path::PathBuf;

use highwater_transport::tls::Server;

use crate::certificates::{self, Certificates};
use crate::config::Listen;

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsArgs {
    /// Serve HTTPS with this certificate chain, in PEM form
    #[arg(long, value_name = "PATH", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM form
    #[arg(long, value_name = "PATH", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve HTTPS with a certificate that is made at start, for local work
    #[arg(long, value_enum, value_name = "KIND", conflicts_with_all = ["tls_cert", "tls_key"])]
    tls: Option<Made>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Made {
    SelfSigned,
}

impl TlsArgs {
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.tls_cert.iter().chain(&self.tls_key).cloned().collect()
    }

    pub fn into_config(self, listens: &mut [Listen]) -> anyhow::Result<Option<Server>> {
        let identity = match (self.tls_cert.zip(self.tls_key), self.tls) {
            (Some((chain, key)), _) => certificates::load(&chain, &key)?,
            (None, Some(Made::SelfSigned)) => certificates::self_signed(),
            (None, None) => return Ok(None),
        };
        for listen in listens {
            listen.traits.tls = true;
        }
        Ok(Some(Certificates(identity).into_server()))
    }
}
