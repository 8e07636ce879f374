//! The repository's suite, and what is particular to ClickHouse, on both of its builds.

mod opening;
mod reading;
mod servers;
mod shards;
mod writing;

use crate::repository::suite::suite;

macro_rules! on {
    ($build:ident, $needs:literal) => {
        mod $build {
            super::suite!(super::servers::$build(), #[ignore = $needs]);
            on! { @each $build, $needs;
                opening::collectors_that_start_together_make_one_store,
                opening::another_version_or_another_programs_table_is_refused,
                opening::a_reader_changes_nothing,
                writing::many_small_writes_make_few_inserts,
                writing::absurd_times_make_no_partitions,
                writing::rows_that_are_stored_twice_count_once,
                writing::a_write_that_fails_at_any_table_is_completed_by_its_resend,
                writing::whole_periods_expire_by_age_and_by_size,
                reading::rollups_are_stored_once_their_minute_is_quiet,
                reading::a_large_store_is_read_in_windows_and_sampled,
                reading::the_manuals_queries_run,
            }
        }
    };
    (@each $build:ident, $needs:literal; $($module:ident::$test:ident,)*) => {$(
        #[test]
        #[ignore = $needs]
        fn $test() {
            super::$module::$test(&super::servers::$build());
        }
    )*};
}

on!(cluster, "needs clickhouse-server");
on!(current, "needs chdb-core in SPANWIRE_TEST_PYTHON");
