//! The tests that every store must pass. A store implements [`Fixture`], and calls [`suite!`].

pub(crate) mod data;
pub(crate) mod filters;
pub(crate) mod finding;
pub(crate) mod keeping;
pub(crate) mod model;
pub(crate) mod notes;
pub(crate) mod rollups;
pub(crate) mod sampling;

use super::{Repository, Search, TraceSummary};

/// An empty place to keep traces, which is removed when this is dropped.
pub(crate) trait Fixture: Sync {
    /// A new connection to it, as another process or a restarted one would make.
    fn open(&self) -> Box<dyn Repository>;

    /// Whether its writers take turns. If not, two that get a span at once may both call it new.
    fn takes_turns(&self) -> bool {
        true
    }

    /// After how many random writes the answers are checked. A server's take milliseconds each.
    fn writes_a_check(&self) -> usize {
        1
    }
}

/// Defines the tests, each with a fresh value of the expression, which is a [`Fixture`].
macro_rules! suite {
    ($fixture:expr $(, #[$attribute:meta])*) => {
        $crate::repository::suite::suite! { @each [$(#[$attribute])*] $fixture;
            keeping::an_empty_store_answers_with_nothing,
            keeping::all_of_a_span_is_kept_exactly,
            keeping::a_span_counts_once_however_it_is_resent,
            keeping::a_weighted_span_counts_once_when_it_comes_again_as_otlp,
            keeping::different_spans_that_share_an_id_are_all_kept,
            keeping::log_blocks_are_stored_as_the_spans_that_they_hold,
            keeping::a_block_that_cannot_be_decoded_stores_nothing,
            keeping::two_writers_at_once_lose_and_repeat_nothing,
            keeping::a_resend_that_races_the_first_copy_counts_once,
            keeping::deep_and_huge_traces_are_kept_whole,
            finding::the_newest_come_first_and_limits_follow_filters,
            finding::an_orphan_joins_its_parent_when_that_arrives,
            finding::cycles_and_links_leave_one_row_named_for_the_root,
            finding::extreme_values_are_searched_exactly,
            filters::odd_filters_select_what_the_evaluator_does,
            finding::skew_is_corrected_in_summaries_and_not_in_the_store,
            finding::names_are_listed_and_completed,
            rollups::rollups_are_per_minute_and_scaled_by_weight,
            rollups::a_call_counts_once_whichever_end_arrives_first,
            sampling::a_sample_is_bounded_and_unbiased,
            notes::notes_are_shared_in_order_and_once,
            notes::notes_last_until_they_expire,
            notes::a_note_keeps_any_text,
            model::random_writes_and_queries_agree_with_a_plain_list,
        }
    };
    (@each $attributes:tt $fixture:expr; $($module:ident::$test:ident,)*) => {
        $($crate::repository::suite::suite!(@one $attributes $fixture; $module::$test);)*
    };
    (@one [$(#[$attribute:meta])*] $fixture:expr; $module:ident::$test:ident) => {
        #[test]
        $(#[$attribute])*
        fn $test() {
            $crate::repository::suite::$module::$test(&$fixture);
        }
    };
}
pub(crate) use suite;

/// Runs a check on spans as they were written, and again once the store has tidied them.
fn fresh_and_tidied(store: &dyn Repository, check: impl Fn()) {
    check();
    store.maintain().unwrap();
    check();
}

/// The first page of a search.
fn find(store: &dyn Repository, filter: &str) -> Vec<TraceSummary> {
    let selection = filter.parse::<crate::Filter>().unwrap().into();
    store.search(&Search { selection, ..Search::default() }).unwrap().traces
}

pub(crate) fn find_ids(store: &dyn Repository, filter: &str) -> Vec<u128> {
    find(store, filter).iter().map(|trace| trace.trace_id.get()).collect()
}
