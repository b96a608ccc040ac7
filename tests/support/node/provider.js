// An OpenID provider for the tests: node provider.js PORT REDIRECT_URI CLIENT_SECRET
// A user who logs in as NAME is a member of the group NAME.
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [port, redirectUri, clientSecret] = process.argv.slice(2);

const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "afterward", client_secret: clientSecret, redirect_uris: [redirectUri] }],
  claims: { openid: ["sub"], profile: ["name"], groups: ["groups"] },
  pkce: { required: () => true },
  // The built-in login pages load an external font.
  features: { devInteractions: { enabled: false } },
  findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, name: `Test ${id}`, groups: [id] }) }),
});

provider.use(async (context, next) => {
  if (!context.path.startsWith("/interaction/")) return next();
  if (context.method === "GET") {
    context.type = "html";
    context.body = '<form method="post"><input name="login" aria-label="User"><button>Sign in</button></form>';
    return;
  }
  const accountId = new URLSearchParams(await text(context.req)).get("login");
  const grant = new provider.Grant({ accountId, clientId: "afterward" });
  grant.addOIDCScope("openid profile groups");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  context.status = 303;
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});

provider.listen(Number(port), "127.0.0.1");
