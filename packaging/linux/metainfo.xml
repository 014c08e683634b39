<?xml version="1.0" encoding="UTF-8"?>
<component type="desktop-application">
  <id>$app_id</id>
  <name>Tokenglass</name>
  <summary>Chat with language models on your own machine</summary>
  <metadata_license>MIT</metadata_license>
  <project_license>MIT</project_license>
  <description>
    <p>
      Tokenglass runs a language model on your own computer, and shows what it is doing as it
      answers: prefill and decode, tokens a second, and KV-cache memory. Chats stay on your machine.
    </p>
  </description>
  <launchable type="desktop-id">$app_id.desktop</launchable>
  <provides>
    <binary>tokenglass</binary>
  </provides>
  <content_rating type="oars-1.1"/>
  <releases>
    <release version="$version" date="$date"/>
  </releases>
</component>
