//! The key that seals or opens records, in whichever library is faster on this processor.
//!
//! AWS-LC uses the vector AES instructions only together with AVX-512. ring uses them with AVX2,
//! which nearly doubles AES-GCM's speed on processors such as AMD's Zen 3.

use std::io;

use ::ring::aead as ring;
use aws_lc_rs::aead as aws;

use super::invalid;

pub const NONCE_BYTES: usize = 12;

#[derive(Clone, Copy)]
pub enum Cipher {
    Aes128Gcm,
    Aes256Gcm,
    ChaCha20Poly1305,
}

pub enum RecordKey {
    AwsLc(aws::LessSafeKey),
    Ring(Box<ring::LessSafeKey>),
}

impl RecordKey {
    pub fn new(cipher: Cipher, key: &[u8]) -> io::Result<Self> {
        Self::in_library(is_ring_faster(), cipher, key).ok_or_else(|| invalid("a bad key"))
    }

    /// Encrypts `text` in place, and fills `tag`. A nonce must be used only once.
    #[inline]
    pub fn seal(
        &self,
        nonce: [u8; NONCE_BYTES],
        associated: &[u8],
        text: &mut [u8],
        tag: &mut [u8],
    ) -> Option<()> {
        match self {
            Self::AwsLc(key) => {
                let (nonce, aad) = (
                    aws::Nonce::assume_unique_for_key(nonce),
                    aws::Aad::from(associated),
                );
                tag.copy_from_slice(
                    key.seal_in_place_separate_tag(nonce, aad, text)
                        .ok()?
                        .as_ref(),
                );
            }
            Self::Ring(key) => {
                let (nonce, aad) = (
                    ring::Nonce::assume_unique_for_key(nonce),
                    ring::Aad::from(associated),
                );
                tag.copy_from_slice(
                    key.seal_in_place_separate_tag(nonce, aad, text)
                        .ok()?
                        .as_ref(),
                );
            }
        }
        Some(())
    }

    /// Decrypts text and its tag in place. `None` if they are not authentic.
    #[inline]
    pub fn open<'a>(
        &self,
        nonce: [u8; NONCE_BYTES],
        associated: &[u8],
        sealed: &'a mut [u8],
    ) -> Option<&'a mut [u8]> {
        match self {
            Self::AwsLc(key) => {
                let nonce = aws::Nonce::assume_unique_for_key(nonce);
                (key.open_in_place(nonce, aws::Aad::from(associated), sealed)).ok()
            }
            Self::Ring(key) => {
                let nonce = ring::Nonce::assume_unique_for_key(nonce);
                (key.open_in_place(nonce, ring::Aad::from(associated), sealed)).ok()
            }
        }
    }

    fn in_library(is_ring: bool, cipher: Cipher, key: &[u8]) -> Option<Self> {
        let (in_aws, in_ring) = match cipher {
            Cipher::Aes128Gcm => (&aws::AES_128_GCM, &ring::AES_128_GCM),
            Cipher::Aes256Gcm => (&aws::AES_256_GCM, &ring::AES_256_GCM),
            Cipher::ChaCha20Poly1305 => (&aws::CHACHA20_POLY1305, &ring::CHACHA20_POLY1305),
        };
        Some(match is_ring {
            true => {
                Self::Ring(ring::LessSafeKey::new(ring::UnboundKey::new(in_ring, key).ok()?).into())
            }
            false => Self::AwsLc(aws::LessSafeKey::new(
                aws::UnboundKey::new(in_aws, key).ok()?,
            )),
        })
    }
}

fn is_ring_faster() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("vaes") && !is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_library_opens_what_the_other_seals() {
        let ciphers = [
            (Cipher::Aes128Gcm, 16),
            (Cipher::Aes256Gcm, 32),
            (Cipher::ChaCha20Poly1305, 32),
        ];
        for ((cipher, key_len), is_ring) in
            ciphers.into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let key =
                |is_ring| RecordKey::in_library(is_ring, cipher, &[7; 32][..key_len]).unwrap();
            let (mut text, mut tag) = (vec![1; 1000], [0; 16]);
            key(is_ring)
                .seal([2; 12], b"head", &mut text, &mut tag)
                .unwrap();
            text.extend(tag);
            assert_eq!(
                key(!is_ring).open([2; 12], b"other", &mut text.clone()),
                None
            );
            assert_eq!(
                key(!is_ring).open([2; 12], b"head", &mut text).unwrap(),
                [1; 1000]
            );
        }
    }
}
