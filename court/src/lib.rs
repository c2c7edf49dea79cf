//! The court: workflows of governed Runs, and the roles that play them.
