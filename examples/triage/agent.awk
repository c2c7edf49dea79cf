# Routes the message on stdin by what the Skill says. It knows no team and no topic of its own.
#
# A line such as "- billing: invoices, charges" gives a team its words, and so does a worked example
# (an "Input:" line, then an "Answer:" line). The team whose words fit the message best is the answer.

BEGIN {
    skill = ENVIRON["TIANWEN_SKILL_DIR"] "/SKILL.md"
    while ((status = (getline line < skill)) > 0)
        study(line)
    if (status < 0) {
        print "cannot read " skill | "cat 1>&2"
        exit 1
    }
}

{ message = message " " $0 }

END {
    if (status < 0)
        exit 1
    print route(message)
}

function study(line,    colon) {
    colon = index(line, ":")
    if (line ~ /^Input:/) {
        example = substr(line, colon + 1)
    } else if (line ~ /^Answer:/) {
        learn(substr(line, colon + 1), example, 1)
        example = ""
    } else if (example != "") {
        example = example " " line
    } else if (line ~ /^[-*] [^:]+:/) {
        # A rule says more than a word that happens to be in an example.
        learn(substr(line, 3, colon - 3), substr(line, colon + 1), 4)
    }
}

function learn(team, text, weight,    found, stem) {
    team = tolower(team)
    gsub(/^[ \t*`]+|[ \t\r*`]+$/, "", team)
    if (!(team in known)) {
        known[team] = 1
        teams[++team_count] = team
    }
    stems(text, found)
    for (stem in found) {
        votes[team, stem] += weight
        all_votes[stem] += weight
    }
}

# A word counts for a team as far as it is that team's alone. Whole points, so that every awk adds up the same.
function route(text,    found, stem, i, own, score, best, answer) {
    stems(text, found)
    answer = "unknown"
    for (i = 1; i <= team_count; i++) {
        score = 0
        for (stem in found) {
            own = votes[teams[i], stem]
            if (own > 0)
                score += int(100 * own * own * own / (all_votes[stem] * all_votes[stem]))
        }
        if (score > best + 0) {
            best = score
            answer = teams[i]
        }
    }
    return answer
}

# The first five letters of each word, so that "charges" fits "charged". Short words say too little.
function stems(text, found,    words, count, i) {
    count = split(tolower(text), words, /[^a-z]+/)
    for (i = 1; i <= count; i++) {
        sub(/(s|ed|ing)$/, "", words[i])
        if (length(words[i]) >= 4)
            found[substr(words[i], 1, 5)] = 1
    }
}
