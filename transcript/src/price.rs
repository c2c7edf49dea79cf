//! What a model call cost, from the list prices that the `genai-prices` crate bundles.

use std::time::{Duration, UNIX_EPOCH};

use genai_prices::{PriceRequest, UsageKey};
use tianwen_proto::v1::Usage;

use crate::re;

/// In millionths of a US dollar: what the source states, or else the price at `time_us` (0 means now). A model that
/// the list lacks has no price, which is not the same as being free.
pub fn price(usage: &Usage, time_us: i64) -> Option<u64> {
    usage.cost_micro_usd.or_else(|| {
        let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        let tokens = genai_prices::Usage::from([
            // Against the conventions, some senders leave the cached tokens out of the input.
            (
                UsageKey::INPUT_TOKENS,
                usage.input_tokens as f64 + if cached > usage.input_tokens { cached as f64 } else { 0.0 },
            ),
            (UsageKey::OUTPUT_TOKENS, usage.output_tokens as f64),
            (UsageKey::CACHE_READ_TOKENS, usage.cache_read_tokens as f64),
            (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write_tokens as f64),
        ]);
        // Bedrock's names have a form of their own. Under `litellm` a name may start with any provider's, as in
        // `openai/gpt-4o`, or with none.
        let is_bedrocks = re!(r"^(?:[a-z-]+\.)?(?:anthropic|amazon)\.").is_match(&usage.model);
        let provider = if is_bedrocks { "aws" } else { "litellm" };
        let mut request = PriceRequest::new(&usage.model, &tokens).with_provider_id(provider);
        if time_us > 0 {
            request = request.with_timestamp(UNIX_EPOCH + Duration::from_micros(time_us.unsigned_abs()));
        }
        genai_prices::calculate(&request).ok().map(|price| micro_usd(price.total_price))
    })
}

/// What costs anything at all is not rounded to nothing.
pub(crate) fn micro_usd(dollars: f64) -> u64 {
    ((dollars * 1e6).round() as u64).max(u64::from(dollars > 0.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::items::usage;

    const JULY_2025: i64 = 1_751_400_000_000_000;

    #[test]
    fn cached_tokens_are_part_of_the_input_and_have_their_own_rates() {
        // Per million tokens: $3 in, $15 out, $0.30 read from the cache and $3.75 written to it.
        for model in ["claude-sonnet-4-20250514", "anthropic/claude-sonnet-4-20250514"] {
            assert_eq!(price(&usage(model, 1_000, 10, [900, 60]), JULY_2025), Some(120 + 150 + 270 + 225));
        }
    }

    #[test]
    fn a_name_in_bedrocks_form_is_known() {
        assert!(price(&usage("us.anthropic.claude-sonnet-4-6", 1_000, 10, [0, 0]), 0).is_some());
    }

    #[test]
    fn the_price_is_that_of_the_day() {
        let (call, may_2025) = (usage("o3", 1_000, 0, [0, 0]), 1_746_100_000_000_000);
        assert_eq!([may_2025, JULY_2025].map(|time| price(&call, time)), [Some(10_000), Some(2_000)]);
    }

    #[test]
    fn an_unknown_model_has_only_the_price_that_its_source_states() {
        let call = usage("house-model", 1_000, 10, [0, 0]);
        assert_eq!(price(&call, JULY_2025), None);
        assert_eq!(price(&Usage { cost_micro_usd: Some(7), ..call }, JULY_2025), Some(7));
    }
}
