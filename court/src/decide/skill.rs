//! The Skill.
