//! Tells a person's correction from the rest of a conversation. A false one wastes the reader's attention,
//! so only wording that is hard to mean otherwise counts.

use crate::re;

/// A longer message is a new task or a pasted text, whose rules correct nothing.
const MESSAGE_BYTES: usize = 1_500;

pub fn corrects(text: &str) -> bool {
    let complaint = re!(r"(?x)
          (?-u:\b)(?: i\ (?:already\ |just\ )?(?:told\ you|asked\ you\ (?:not\ )?to) | i\ (?:didn't|did\ not|never)\ (?:ask|tell\ you)
            | (?:that's|that\ is|this\ is|it's)\ (?:still\ )?(?:wrong|incorrect|not\ (?:right|correct)) | not\ what\ i\ (?:asked|meant|said|wanted)
            | you\ (?:forgot|broke|ignored|missed|keep\ \w+ing|shouldn't|should\ not|should\ have|were\ supposed\ to|weren't\ supposed\ to)
            | you\ (?:still\ )?(?:didn't|did\ not)\ (?:run|use|follow|read|fix|add|update|check|test)
            | why\ (?:did|didn't|are)\ you | how\ many\ times\ (?:do|have)\ i )(?-u:\b)
        | 我(?:不是|已经|刚才|都)?(?:说过|说了|告诉过你|让你) | 你(?:又|忘了|忘记|漏了|不应该|不该|为什么|怎么又) | [搞弄改写理解]错了 | 不是(?:我要的|这样|这个意思)");
    let order = re!(r"(?x)
          ^(?:(?:please|no|nope|wait|and|but|also|again|actually|just)[,:]?\ )*
           (?: (?:don't|dont|do\ not|never|stop|quit)\ \w | stop$ | (?:undo|revert)\ (?:that|this|it|your|those|the\ last)
             | i\ said\ | wrong(?:$|,|\ (?:file|branch|folder|directory|command|place|approach))
             | (?:always\ |we\ )?(?:use|run|put|call|write)\ .*(?:\ instead|\ rather\ than\ |,\ not\ ) | use\ \S+\ not\ | always\ (?:use|run)\ )
        | ^(?:no,\ )?we\ (?:don't|do\ not|never|always|only)\ (?:use|commit|push|edit|run|write)\ 
        | ^we\ use\ \S+\ (?:here|in\ this\ (?:repo|project))
        | ^(?:no|nope|wait|actually),?\ (?:please\ |just\ )?(?:use|run|put|keep|make|try|remove|revert|not\ that|we\ use|it\ should|you\ (?:need|should|must|have\ to)|i\ meant)(?-u:\b)
        | ^(?:请|以后|先|千万)?(?:不要|别再|别用|别改|别动|不许|不准|禁止|停下|撤销|不对|错了) | ^不[，,].*[用改] | 而不是 | [，,](?:不要|别)[用再改]");
    let harmless = re!(
        r"(?:don't|dont|do\ not) (?:worry|know|mind|think|care|have|see|hesitate|remember|understand)|never mind|不要紧|不要了"
    );
    if text.len() > MESSAGE_BYTES {
        return false;
    }
    let text = text.to_lowercase().replace('’', "'");
    let text = re!(r"^\s*(?:no+|nope)\s*[.!:;—–-]+\s*").replace(&text, "no, ");
    // Code and quotations are not the person's own words.
    let prose = text.split("```").step_by(2).flat_map(str::lines).filter(|line| !line.starts_with('>'));
    let mut sentences = prose.flat_map(|line| re!(r"[.!?;:](?:\s|$)|[。！？；]").split(line)).map(str::trim);
    sentences.any(|sentence| !harmless.is_match(sentence) && (complaint.is_match(sentence) || order.is_match(sentence)))
}

/// What a person typed on refusing a tool call, which the runtime passes on inside the error.
pub(super) fn reason_for_refusal(error: &str) -> Option<&str> {
    let refusal = re!(
        r"(?s)^(?:<tool_use_error>|Error: )?(?:The user|Permission) [^\n]{0,300}?(?:following reason for the rejection|the user said|following feedback):"
    );
    let reason = &error[refusal.find(error)?.end()..];
    let reason = re!(r"</tool_use_error>|<system-reminder>|\n\nNote: ").split(reason).next()?.trim();
    (!reason.is_empty()).then_some(reason)
}
